//! Artifacts to and from Intugle, which can only replace them.

use crate::{
    protocol::{
        Operation, Reason,
        model::{Artifact, ArtifactUpdate, Event, Part},
        stream::EventWriter,
    },
    wire::*,
};

fn chunks(count: usize, last_chunk: bool) -> impl Iterator<Item = Event> {
    (0..count).map(move |number| {
        let parts = vec![Part::text(&format!("{number:019} "))];
        let artifact = Artifact { id: "a".into(), parts, ..Artifact::default() };
        Event::Artifact(ArtifactUpdate { artifact, append: number > 0, last_chunk, ..ArtifactUpdate::default() })
    })
}

#[test]
fn ten_thousand_chunks_cost_a_multiple_of_their_text_and_arrive_whole() {
    assert_linear_and_whole(10_000, false);
}

#[test]
fn so_do_chunks_that_each_claim_to_be_the_last() {
    assert_linear_and_whole(3000, true);
}

fn assert_linear_and_whole(count: usize, last_chunk: bool) {
    let stream = write_stream(INTUGLE, chunks(count, last_chunk));
    let whole: String = (0..count).map(|number| format!("{number:019} ")).collect();
    // A copy for each chunk would be thousands of times the text.
    assert!(stream.len() < 11 * whole.len(), "{} bytes", stream.len());

    let text = |event: Event| match event {
        Event::Artifact(update) => Some(update.artifact.parts[0].content.json().text()?.into_owned()),
        _ => None,
    };
    let copies: Vec<_> = read_stream(INTUGLE, &stream).into_iter().filter_map(text).collect();
    assert!(copies.len() > 20 && copies.iter().all(|copy| whole.starts_with(copy)));
    assert_eq!(copies.last(), Some(&whole));
}

#[test]
fn an_artifact_that_outgrows_the_limit_is_refused() {
    let mut writer = EventWriter::new(envelope(INTUGLE, Operation::Stream), 10_000);
    let refusal = chunks(1000, false).find_map(|chunk| writer.event(chunk, &mut Vec::new()).err());
    assert_eq!(refusal.map(|error| error.reason), Some(Reason::InvalidReply));
}

/// Whether the second of two artifacts takes the place of the first.
fn replaces(artifacts: [String; 2]) -> bool {
    let events = artifacts.map(|artifact| format!(r#"{{"type":"artifact.updated","artifact":{artifact}}}"#));
    let [Event::Artifact(first), Event::Artifact(second)] = &read_events(INTUGLE, events)[..] else { panic!() };
    assert!(!second.append && !second.artifact.id.is_empty());
    first.artifact.id == second.artifact.id
}

#[test]
fn an_artifact_with_an_id_replaces_only_the_one_with_that_id() {
    let named = |key, id| format!(r#"{{"{key}":"{id}","parts":[]}}"#);
    assert!(replaces([named("artifact_id", "a"), named("id", "a")]));
    assert!(!replaces([named("artifact_id", "a"), named("artifact_id", "b")]));
    assert!(!replaces([named("artifact_id", "a"), named("name", "a")]));
}

#[test]
fn an_artifact_without_an_id_replaces_one_whose_components_all_come_again() {
    let (partial, done) = (r#"{"index":0,"status":"partial"}"#, r#"{"index":0,"status":"done"}"#);
    let (redone, next) = (r#"{"index":0,"status":"done","v":2}"#, r#"{"index":1,"status":"partial"}"#);
    let (loose, other) = (r#"{"type":"table"}"#, r#"{"type":"chart"}"#);
    for (first, second, expected) in [
        (&[partial][..], &[done][..], true),
        (&[done], &[done, next], true),
        (&[loose], &[other, loose], true),
        (&[done], &[redone], false),
        (&[partial], &[next], false),
        (&[done, next], &[next], false),
        (&[loose], &[other], false),
        (&[], &[], false),
    ] {
        let artifact = |components: &[&str]| {
            format!(r#"{{"parts":[{{"text":"","metadata":{{"ui_components":[{}]}}}}]}}"#, components.join(","))
        };
        assert_eq!(replaces([first, second].map(artifact)), expected, "{first:?} then {second:?}");
    }
}
