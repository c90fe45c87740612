//! Event sequences modelled on frameworks that were not recorded.

use serde_json::{Value, json};

use super::*;

const WORKING_IS_ANSWER: Options = Options { working_text: WorkingText::Answer, ..LIVE };

fn message(text: &str) -> Value {
    json!({"role": "agent", "parts": [{"text": text}]})
}

fn status(state: &str, text: &str) -> Value {
    json!({"taskId": "t", "status": {"state": state, "message": message(text)}})
}

fn working(text: &str) -> Value {
    status("working", text)
}

fn done() -> Value {
    status("completed", "")
}

fn artifact(id: &str, text: &str, append: bool) -> Value {
    json!({"artifact": {"artifactId": id, "parts": [{"text": text}]}, "append": append})
}

fn task(state: &str, text: &str, history: &[&str]) -> Value {
    let artifacts = [&artifact("a", text, false)["artifact"]];
    let history: Vec<_> = history.iter().map(|text| message(text)).collect();
    json!({"id": "t", "status": {"state": state}, "artifacts": artifacts, "history": history})
}

#[track_caller]
fn check(events: &[Value], options: Options<'_>, answer: &str) {
    assert_eq!(replay(events, options).end, FinalState::Answer(answer.into()));
}

#[test]
fn growing_snapshots_restart_for_each_model_message() {
    let texts = ["Let", "Let me see.", "It", "It is", "It is cold."];
    let events = [&texts.map(working)[..], &[artifact("a", "It is cold.", false), done()]].concat();
    check(&events, LIVE, "It is cold.");
    check(&events, WORKING_IS_ANSWER, "Let me see.\n\nIt is cold.");
}

#[test]
fn working_text_is_the_answer_when_nothing_else_is() {
    let events = [working("It is"), working(" cold."), done()];
    check(&events, LIVE, "It is cold.");
    check(&events, WORKING_IS_ANSWER, "It is cold.");
    check(&[task("completed", "", &["It is", " cold."])], LIVE, "It is cold.");
}

#[test]
fn equal_deltas_are_not_taken_for_a_repeat() {
    let with = |metadata: Value, text: &str| {
        let mut event = working(text);
        event["metadata"] = metadata;
        event
    };
    let adk = |text| with(json!({"adk_author": "a", "adk_event_id": "1"}), text);
    let kagent = |text, partial: bool| with(json!({ "kagent_adk_partial": partial }), text);
    let end = [artifact("a", "haha!", false), done()];
    check(&[&["ha", "ha", "!", "haha!"].map(adk)[..], &end].concat(), LIVE, "haha!");
    let deltas =
        [kagent("ha", true), kagent("ha", true), kagent("!", true), kagent("haha!", false)];
    check(&[&deltas[..], &end].concat(), LIVE, "haha!");
    check(&["ha", "ha", "!"].map(message), LIVE, "haha!");
    check(&[artifact("a", "ha", true), artifact("a", "ha", true), done()], LIVE, "haha");
}

#[test]
fn a_closing_remark_is_progress_and_a_closing_repeat_is_nothing() {
    let remark = replay(&[artifact("a", "42", false), status("completed", "Done.")], LIVE);
    assert_eq!((remark.end, &*remark.progress), (FinalState::Answer("42".into()), "Done.\n"));
    let repeat = replay(&[artifact("a", "42", false), status("completed", "42\n")], LIVE);
    assert_eq!(repeat.progress, "");
}

#[test]
fn a_replacement_replaces_only_for_a_reader_who_waits() {
    let events = [artifact("a", "draft", false), artifact("a", "final", false), done()];
    check(&events, LIVE, "draft\n\nfinal");
    check(&events, Options { live: false, ..LIVE }, "final");
}

#[test]
fn polls_complete_a_lost_stream() {
    let (chunk, failed) =
        (artifact("a", "one two", false), FinalState::Error(ErrorCode::AgentFailed));
    let (stale, whole) = (task("working", "one", &[]), task("completed", "one two three", &[]));
    check(&[chunk.clone(), STREAM_LOST, stale, whole], LIVE, "one two three");
    let bare = json!({"id": "t", "kind": "task", "status": {"state": "completed"}});
    assert_eq!(replay(&[chunk, STREAM_LOST, bare], LIVE).end, failed);
    for options in [LIVE, WORKING_IS_ANSWER] {
        let with_history = task("completed", "", &["one", " two", " three"]);
        let events = [working("one"), STREAM_LOST, working(" three"), with_history];
        check(&events, options, "one two three");
        let without_history = [working("one"), STREAM_LOST, task("completed", "", &[])];
        assert_eq!(replay(&without_history, options).end, failed);
    }
}

#[test]
fn a_resumed_task_does_not_repeat_its_earlier_turns() {
    let first = replay(&[artifact("a", "Draft.", false), status("input-required", "OK?")], LIVE);
    assert_eq!(first.end, FinalState::Question("Draft.\n\nOK?".into()));
    let paused = first.outcome.paused.unwrap();
    assert!(!paused.contains("Draft"), "{paused}");
    let resumed = Options { paused: Some(&paused), ..LIVE };
    check(&[task("completed", "Draft. Sent.", &[])], resumed, " Sent.");
    check(&[task("completed", "Another.", &[])], resumed, "Another.");
    let again = replay(&[status("input-required", "OK?")], resumed);
    assert_eq!(again.end, FinalState::Question("OK?".into()));
}

#[test]
fn the_first_vystak_stream_is_answered_once() {
    let chunk = |text| json!({"id": "1", "result": {"id": "T", "artifact": {"parts": [{"text": text}], "index": 0, "append": true}}});
    let events = [
        chunk("Checking."),
        json!({"type": "tool_call", "text": null, "data": {"tool_name": "w"}, "final": false}),
        json!({"type": "heartbeat", "message": "alive", "status": "ok"}),
        chunk("Sunny"),
        json!({"id": "1", "result": {"id": "T", "sessionId": "s", "contextId": "s", "status": {"state": "completed"}, "final": true}}),
        json!({"type": "final", "text": "Checking.Sunny", "final": true}),
    ];
    let turn = replay(&events, LIVE);
    assert_eq!(turn.end, FinalState::Answer("Checking.\n\nSunny".into()));
    assert_eq!(turn.progress, "Calling w.\n");
}

#[test]
fn vystak_tokens_are_the_answer() {
    let tokens = Options { profile: &vystak::PROFILE, ..LIVE };
    let mut tool = working("");
    tool["status"]["message"]["metadata"] = json!({"vystak_event": "tool_call", "tool_name": "w"});
    let events =
        [working("Checking."), tool, working("ha"), working("ha"), status("completed", "haha")];
    let turn = replay(&events, tokens);
    assert_eq!(turn.pieces.concat(), "Checking.\n\nhaha");
    assert_eq!(turn.progress, "Calling w.\n");
}

#[test]
fn short_chunks_that_extend_each_other_wait_until_their_kind_shows() {
    let answer = |chunks: &[&str], last: &[Value]| {
        let events = Vec::from_iter(chunks.iter().map(|text| working(text)).chain(last.to_vec()));
        replay(&events, WORKING_IS_ANSWER).pieces.concat()
    };
    assert_eq!(answer(&["1", "1", "2", " is it."], &[done()]), "112 is it.");
    assert_eq!(answer(&["1", "1", "10", " ha", " ha"], &[done()]), "1110 ha ha");
    assert_eq!(answer(&["1", "11", "112", "112 is it."], &[done()]), "112 is it.");
    assert_eq!(answer(&["4", "42"], &[done()]), "42");
    assert_eq!(answer(&["1", "1"], &[artifact("a", "11", false), done()]), "11");
}

#[test]
fn a_hidden_tool_call_is_found_in_prose_and_never_in_code() {
    let strands = PROFILES.into_iter().find(|profile| profile.name == "strands").unwrap();
    let cases = [
        ("Let me look it up:", "Oslo", "\n\n"),
        ("Use `go run` and `x := fmt.", "Println", ""),
        ("Here:\n\n```go\n\nVar is fmt.", "Println", ""),
        ("{\"text\": \"It is cold.", "Very", ""),
        ("It is in the U.", "S", ""),
        ("I like ASP.", "NET", ""),
    ];
    for (before, next, between) in cases {
        let events = [working(before), working(next), done()];
        check(&events, Options { profile: strands, ..LIVE }, &format!("{before}{between}{next}"));
        check(&events, WORKING_IS_ANSWER, &format!("{before}{next}"));
    }
}

#[test]
fn a_stream_that_is_lost_anywhere_is_recovered_as_the_same_text() {
    let styles: [&[&[&str]]; 4] = [
        &[&["One", " two", "three"]],
        &[&["1"], &["1"], &["2"], &[" is"], &["n't"]],
        &[&["First."], &["Second."], &["Third."]],
        &[&["Let", " me."], &["Done", " now."], &["Bye", "!"]],
    ];
    for (artifacts, closes, live) in styles.iter().flat_map(|style| {
        [(style, true, true), (style, false, true), (style, true, false), (style, false, false)]
    }) {
        let (mut stream, mut stored) = (Vec::new(), Vec::new());
        for (id, chunks) in artifacts.iter().enumerate() {
            for (at, chunk) in chunks.iter().enumerate() {
                stream.push(artifact(&id.to_string(), chunk, at > 0));
                stream.last_mut().unwrap()["lastChunk"] = (closes && at + 1 == chunks.len()).into();
            }
            let parts = Vec::from_iter(chunks.iter().map(|text| json!({ "text": text })));
            stored.push(json!({"artifactId": id.to_string(), "parts": parts}));
        }
        let options = Options { live, ..LIVE };
        let expected = replay(&[&stream[..], &[done()]].concat(), options).end;
        let poll = json!({"id": "t", "status": {"state": "completed"}, "artifacts": stored});
        for cut in 1..=stream.len() {
            let events = [&stream[..cut], &[STREAM_LOST, poll.clone()]].concat();
            assert_eq!(
                replay(&events, options).end,
                expected,
                "{artifacts:?}, {closes}, {live}, {cut}"
            );
        }
    }
    // Some agents store one artifact in place of those that they stream.
    for live in [true, false] {
        let streamed = [artifact("x", "one", false), artifact("y", " two", false), STREAM_LOST];
        let polls =
            [task("working", "one two three", &[]), task("completed", "one two three four", &[])];
        check(&[&streamed[..], &polls].concat(), Options { live, ..LIVE }, "one two three four");
    }
}

#[test]
fn what_follows_the_last_status_counts_only_if_it_is_new() {
    let question = [status("input-required", "OK?"), message("OK?"), artifact("q", "OK?", false)];
    assert_eq!(replay(&question, LIVE).end, FinalState::Question("OK?".into()));
    let streamed = [
        artifact("x", "Let me", false),
        artifact("x", " look.", true),
        artifact("y", "Five.", false),
    ];
    check(
        &[&streamed[..], &[done(), task("completed", "Five.", &[])]].concat(),
        LIVE,
        "Let me look.\n\nFive.",
    );
    check(&[done(), task("completed", "", &["Five."])], LIVE, "Five.");
}

#[test]
fn a_poll_that_lags_behind_a_break_adds_nothing() {
    let tool = json!({"type": "tool_call", "data": {"tool_name": "w"}});
    let stream =
        [artifact("a", "Wait.", true), tool, artifact("a", "It is five", true), STREAM_LOST];
    let polls =
        [task("working", "Wait.It is", &[]), task("completed", "Wait.It is five now.", &[])];
    check(&[&stream[..], &polls].concat(), LIVE, "Wait.\n\nIt is five now.");
}

#[test]
fn undecided_chunks_before_a_marked_delta_are_deltas() {
    let mut delta = working(" more");
    delta["metadata"] = json!({"kagent_adk_partial": true});
    check(&[working("1"), working("1"), delta, done()], WORKING_IS_ANSWER, "11 more");
}
