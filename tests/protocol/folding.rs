//! Events into a task, and back.

use proptest::prelude::*;

use crate::{
    generate::{self, Payloads},
    protocol::{
        Operation,
        fold::{self, Fold},
        model::{Event, Outcome, Task},
    },
    wire::*,
};

fn folded(events: impl IntoIterator<Item = Event>) -> Fold {
    let mut fold = Fold::default();
    events.into_iter().for_each(|event| fold.apply(event));
    fold
}

fn from_agent(events: &[String]) -> Fold {
    folded(read_events(REST, events.to_vec()))
}

proptest! {
    #![proptest_config(generate::config())]

    #[test]
    fn a_task_unfolded_folds_into_itself(task in Payloads::Any.task()) {
        prop_assert_eq!(Fold::new(task.clone()).into_task(), task.clone());
        let expected = Task { history: Vec::new(), extra: Vec::new(), ..task.clone() };
        prop_assert_eq!(folded(fold::unfold(task)).into_task(), expected);
    }

    #[test]
    fn the_changes_between_two_readings_lead_from_one_to_the_other(
        events in Payloads::Any.stream(), seen in any::<prop::sample::Index>()
    ) {
        let before = folded(events[..=seen.index(events.len())].to_vec()).into_task();
        let after = folded(events).into_task();
        let changes = fold::changes(&before, &after);
        prop_assert_eq!(changes.is_empty(), before == after);
        prop_assert_eq!(folded([Event::Task(before)].into_iter().chain(changes)).into_task(), after);
    }

    #[test]
    fn the_size_depends_on_the_task_and_not_on_the_way_to_it(
        first in Payloads::Any.stream(), task in Payloads::Any.task()
    ) {
        let mut fold = folded(first.iter().cloned().chain([Event::Task(task)]).chain(first.clone()));
        prop_assert_eq!(fold.size(), Fold::new(fold.task().clone()).size());
    }
}

#[test]
fn the_size_counts_whatever_an_agent_can_make_large() {
    let large = "x".repeat(1000);
    for event in [
        r#"{"artifactUpdate":{"artifact":{"artifactId":"LARGE"}}}"#,
        r#"{"artifactUpdate":{"artifact":{"extensions":["LARGE"]}}}"#,
        r#"{"message":{"messageId":"LARGE"}}"#,
        r#"{"message":{"taskId":"LARGE"}}"#,
        r#"{"message":{"extensions":["LARGE"]}}"#,
        r#"{"message":{"referenceTaskIds":["LARGE"]}}"#,
        r#"{"statusUpdate":{"status":{"message":{"parts":[{"text":"LARGE"}]}}}}"#,
        r#"{"task":{"own":"LARGE"}}"#,
    ] {
        let size = from_agent(&[event.replace("LARGE", &large)]).size();
        assert!((1000..1200).contains(&size), "{size} for {event}");
    }
}

#[test]
fn a_later_chunk_adds_its_labels_to_the_artifact() {
    let chunk = |fields| format!(r#"{{"artifactUpdate":{{"append":true,"artifact":{{"artifactId":"a",{fields}}}}}}}"#);
    let fold = from_agent(&[
        chunk(r#""name":"n","parts":[{"text":"1"}],"metadata":{"a":1.10,"b":1},"x":1,"y":1"#),
        chunk(r#""parts":[{"text":"2"}],"metadata":{"b":2},"extensions":["urn:e"],"y":2"#),
    ]);
    let task = Outcome::Event(Event::Task(fold.into_task()));
    let written = text(&envelope(REST, Operation::Get).write_reply(&task).unwrap());
    let labels = r#""metadata":{"a":1.10,"b":2},"extensions":["urn:e"],"x":1,"y":2"#;
    let expected = format!(r#"{{"artifactId":"a","name":"n","parts":[{{"text":"1"}},{{"text":"2"}}],{labels}}}"#);
    assert!(written.contains(&expected), "{written}");
}

#[test]
fn keys_that_keep_coming_are_all_kept_and_counted_whenever_the_task_is_read() {
    let events: Vec<_> = (0..3000)
        .flat_map(|number| {
            let metadata = format!(r#""metadata":{{"last":{number},"k{number}":1}}"#);
            let artifact = format!(r#"{{"artifactId":"a",{metadata},"own{number}":2}}"#);
            [
                format!(r#"{{"statusUpdate":{{"status":{{}},{metadata}}}}}"#),
                format!(r#"{{"artifactUpdate":{{"append":true,"artifact":{artifact}}}}}"#),
            ]
        })
        .collect();
    let keys: String = (0..3000).map(|number| format!(r#","k{number}":1"#)).collect();
    for read_every in [701, usize::MAX] {
        let mut fold = Fold::default();
        for (number, event) in read_events(REST, events.clone()).into_iter().enumerate() {
            fold.apply(event);
            if number % read_every == 1 {
                assert_eq!(fold.size(), Fold::new(fold.task().clone()).size());
            }
        }
        let (size, task) = (fold.size(), fold.into_task());
        for metadata in [&task.metadata, &task.artifacts[0].metadata] {
            assert_eq!(metadata.as_ref().unwrap().as_str(), format!(r#"{{"last":2999{keys}}}"#));
        }
        assert_eq!((task.artifacts[0].extra.len(), Fold::new(task).size()), (3000, size));
    }
}

#[test]
fn metadata_that_has_every_earlier_key_keeps_its_bytes() {
    let update = |metadata: &str| format!(r#"{{"statusUpdate":{{"status":{{}},"metadata":{metadata}}}}}"#);
    let merged = |all: [&str; 3]| from_agent(&all.map(update)).into_task().metadata.unwrap().as_str().to_owned();
    assert_eq!(merged([r#"{"a":1}"#, r#"{"b":1}"#, r#"{ "b": 2, "a": 2 }"#]), r#"{ "b": 2, "a": 2 }"#);
    assert_eq!(merged([r#"{"a":1}"#, r#"{"b":1}"#, r#"{"b":2,"b":3}"#]), r#"{"a":1,"b":3}"#);
}
