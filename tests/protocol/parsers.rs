//! The fuzz targets' checks, on their seeds and on generated input.

use std::{fs, path::Path};

use proptest::{collection::vec, prelude::*, sample::select};

use crate::{
    checks,
    generate::{self, Payloads},
    protocol::{Reason, json::MAX_DEPTH},
    wire::call,
};

#[test]
fn every_fuzz_seed_passes_its_check() {
    for (target, check) in [
        ("request", checks::request::check as fn(&[u8])),
        ("dialects", checks::dialects::check),
        ("sse", checks::sse::check),
        ("cards", checks::cards::check),
        ("paths", checks::paths::check),
    ] {
        for seed in fs::read_dir(Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fuzz/seeds").join(target)).unwrap() {
            let path = seed.unwrap().path();
            println!("{}", path.display());
            check(&fs::read(path).unwrap());
        }
    }
}

#[test]
fn the_depth_limit_is_the_same_in_protocol_and_payload() {
    for depth in MAX_DEPTH as usize - 1..=MAX_DEPTH as usize + 1 {
        for (open, close) in [("[", "]"), (r#"{"message":"#, "}"), (r#"{"data":"#, "}")] {
            for innermost in ["1", "[]", "{}"] {
                checks::scanner::check(format!("{}{innermost}{}", open.repeat(depth), close.repeat(depth)).as_bytes());
            }
        }
    }
}

#[test]
fn a_flat_webhook_cannot_carry_what_the_checks_would_miss() {
    let create = |rest| call("CreateTaskPushNotificationConfig", &format!(r#"{{"taskId":"t","url":"u",{rest}}}"#));
    assert_eq!(create(r#""context_id":"c""#).unwrap().ids.context.as_deref(), Some("c"));
    for rest in [r#""pushNotificationConfig":{"url":"v","taskId":"other"}"#, r#""parent":"tasks/other""#] {
        assert_eq!(create(rest).err().map(|error| error.reason), Some(Reason::InvalidParams), "{rest}");
    }
}

/// Objects whose keys are respellings of those that name a task or a context.
fn naming(inner: impl Strategy<Value = String>) -> impl Strategy<Value = String> {
    let keys = ["id", "ID", "taskId", "task_id", "TASK-ID", r"t\u0061skId", "taſ\u{212A}Id", "contextId", "session_id"];
    let member = (select(keys.to_vec()), select(vec![r#""a""#, r#""\u0061""#, r#""b""#, r#""""#, "null", "1"]));
    (vec(member, 0..3), inner).prop_map(|(members, inner)| {
        format!("{{{}{inner}}}", members.iter().map(|(key, id)| format!("\"{key}\":{id},")).collect::<String>())
    })
}

fn params_naming_ids() -> impl Strategy<Value = String> {
    let message = naming(Just(r#""parts":[{"text":"x"}],"reference_task_ids":["r"]"#.to_owned()));
    let webhook = || naming(Just(r#""url":"u""#.to_owned()));
    let send = (message, webhook()).prop_map(|(message, webhook)| {
        format!(r#""Message":{message},"configuration":{{"push_notification_config":{webhook}}}"#)
    });
    let create = webhook().prop_map(|webhook| format!(r#""pushNotificationConfig":{webhook}"#));
    prop_oneof![naming(send), naming(create), webhook()]
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 512, ..generate::config() })]

    #[test]
    fn the_scanner_agrees_with_serde_json(
        value in Payloads::Any.value(),
        key in select(vec!["params", "data"]),
        edits in vec((any::<prop::sample::Index>(), select(&b"{}[]\",:\\u0-+.eE \n\x00\x1f\xff"[..])), 0..3),
    ) {
        let mut bytes = format!(r#"{{"{key}":{value}}}"#).into_bytes();
        edits.iter().for_each(|(place, byte)| *place.get_mut(&mut bytes) = *byte);
        checks::scanner::check(&bytes);
    }

    #[test]
    fn any_chunking_of_a_stream_gives_the_same_data(
        pieces in vec(select(vec!["data:", "data: ", "\n", "\r", "\r\n", ":", "id: 1", "{}", "[", "é", "\u{feff}"]), 0..24),
        sizes in vec(0..9usize, 1..5),
    ) {
        checks::sse::check_chunked(pieces.concat().as_bytes(), &sizes);
    }

    #[test]
    fn every_id_that_an_agent_could_act_on_is_checked(params in params_naming_ids()) {
        for method in ["SendMessage", "tasks/get", "tasks/pushNotificationConfig/set", "DeleteTaskPushNotificationConfig"] {
            let input = format!("\n{{\"jsonrpc\":\"2.0\",\"id\":1,\"method\":\"{method}\",\"params\":{params}}}");
            checks::request::check(input.as_bytes());
        }
    }
}
