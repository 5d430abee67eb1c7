//! `demo`: what it prints works when it is pasted into a shell.

use std::{process::Stdio, time::Duration};

use tokio::{
    io::{AsyncBufReadExt, BufReader},
    process::Command,
};

use crate::support::*;

#[tokio::test]
async fn the_printed_commands_run() {
    let folder = tempfile::tempdir().unwrap();
    let mut command = Command::new(BINARY);
    command.arg("demo").env_clear().env("TMPDIR", folder.path()).current_dir(&folder);
    let mut demo = command.stdout(Stdio::piped()).kill_on_drop(true).spawn().unwrap();
    let (mut lines, mut printed) = (BufReader::new(demo.stdout.take().unwrap()).lines(), String::new());
    // It has no last line to wait for, so read up to the metrics command and then until it falls silent.
    loop {
        let has_metrics = printed.lines().any(|line| line.contains("curl") && line.contains("/metrics"));
        let wait = if has_metrics { Duration::from_millis(500) } else { PATIENCE };
        let Ok(line) = tokio::time::timeout(wait, lines.next_line()).await else { break };
        printed += &(line.unwrap().unwrap_or_else(|| panic!("the demo ended: {printed}")) + "\n");
    }
    assert_contains(&printed.to_lowercase(), "sample");

    let (joined, mut variables, mut runs) = (printed.replace("\\\n", " "), String::new(), Vec::new());
    for line in joined.lines().map(str::trim) {
        let name = line.trim_start_matches("export ").split_once('=').map_or("", |(name, _)| name);
        if !name.is_empty() && name.chars().all(|letter| letter.is_ascii_uppercase() || letter == '_') {
            variables += &format!("{line}\n");
        } else if line.starts_with("curl ") {
            let script = format!("{variables}{line}");
            let is_local = |rest: &str| rest.starts_with("127.0.0.1:") || rest.starts_with("localhost:");
            assert!(script.split("://").skip(1).all(is_local), "not on loopback: {script}");
            assert!(!line.split(' ').any(|word| word == "-k" || word == "--insecure"), "{line}");
            let mut shell = Command::new("sh");
            shell.args(["-c", &script]).env_clear().env("PATH", std::env::var("PATH").unwrap());
            let output = soon(line, shell.current_dir(&folder).kill_on_drop(true).output()).await.unwrap();
            assert!(output.status.success(), "{line}: {output:?}");
            runs.push((line, String::from_utf8_lossy(&output.stdout).to_lowercase()));
        }
    }
    let shows = |what: &str, asked: &str, answers: &[&str]| {
        let found =
            runs.iter().any(|(line, output)| line.contains(asked) && answers.iter().all(|text| output.contains(text)));
        assert!(found, "no command shows {what}: {runs:#?}");
    };
    shows("a camelCase client streaming from Intugle", "/agents/intugle", &["data:", "taskid", "completed"]);
    shows("an Intugle client streaming from the 1.0 agent", "/agents/modern", &["task.created", "completed"]);
    shows("a 401", "curl", &["-32000"]);
    // curl speaks HTTP/2, where the refusal races with the request's own body.
    let refused = runs.iter().find(|(_, output)| output.contains("-32000")).unwrap().0;
    for _ in 0..20 {
        let output = soon(refused, Command::new("sh").args(["-c", refused]).output()).await.unwrap();
        assert_contains(&String::from_utf8_lossy(&output.stdout), "TOKEN_MISSING");
    }
    shows("the counters", "/metrics", &["a2a_gateway_requests_total{", "agent=\"intugle\""]);
}

/// Linux alone lets the sample listen on a port that this test still holds.
#[cfg(target_os = "linux")]
#[tokio::test]
async fn one_sample_can_run_by_itself() {
    for sample in Sample::ALL {
        let port = ClosedPort::new();
        let arguments = ["demo", "--sample", sample.name(), "--listen", &port.address().to_string()];
        let _sample = Command::new(BINARY).args(arguments).stdout(Stdio::null()).kill_on_drop(true).spawn().unwrap();
        eventually("it listens", async || tokio::net::TcpStream::connect(port.address()).await.is_ok()).await;
        let (client, dialect) =
            (Client::new(port.address(), None).bearer(SAMPLE_TOKEN), crate::samples::native(sample));
        client.run(sample.path(), dialect.send("echo hi")).await.assert("completed", "hi");
    }
}
