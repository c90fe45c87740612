//! What real servers sent, byte for byte, from `tests/wire/`.

use std::path::{Path, PathBuf};

use proptest::prelude::*;

use super::*;
use crate::turn::Usage;

const GREETING: &str = "Hello wörld 🌍 from A2A";
const FILES: &str = "Here are the files.\n\n![pixel.png](data:image/png;base64,iVBORw0KGgoAAAANSUhEUgAAAA\
    EAAAABCAIAAACQd1PeAAAADElEQVR42mP4z8AAAAMBAQD3A0FDAAAAAElFTkSuQmCC)\n\n\
    [report.pdf](https://example.com/report.pdf)\n\n\
    ```json\n{\n  \"answer\": 42,\n  \"tags\": [\n    \"a\",\n    \"b\"\n  ]\n}\n```";

fn recordings_dir() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/wire")
}

/// Each recording's server, case and bytes.
fn recordings() -> Vec<(String, String, Vec<u8>)> {
    let entries = |dir: &Path| dir.read_dir().unwrap().map(|entry| entry.unwrap().path());
    let name = |path: &Path| path.file_name().unwrap().to_str().unwrap().to_owned();
    let files = entries(&recordings_dir()).filter(|dir| dir.is_dir()).flat_map(|dir| entries(&dir));
    let read =
        |file: PathBuf| (name(file.parent().unwrap()), name(&file), std::fs::read(file).unwrap());
    let mut all: Vec<_> = files.map(read).collect();
    all.sort();
    all
}

fn events(server: &str, case: &str) -> Vec<String> {
    let bytes = std::fs::read(recordings_dir().join(server).join(case)).unwrap();
    if case.ends_with(".json") {
        return vec![STREAM_LOST.to_string(), String::from_utf8(bytes).unwrap()];
    }
    sse_events(vec![&bytes], usize::MAX).into_iter().map(Result::unwrap).collect()
}

fn expected(server: &str, case: &str, working_text: WorkingText) -> FinalState {
    let answer = |text: &str| FinalState::Answer(text.into());
    let failed = FinalState::Error(ErrorCode::AgentFailed);
    let adk = server.starts_with("adk");
    let working_is_answer =
        working_text == WorkingText::Answer || adk && working_text == WorkingText::Auto;
    let (name, form) = case.split_once('.').unwrap();
    match name {
        "send-text" | "send-tool" if server.starts_with("fasta2a") => {
            FinalState::Running(String::new())
        }
        "send-immediate" => FinalState::Running(String::new()),
        "crash" if server == "a2a-sdk-0.3.26" => FinalState::Running("Hello".into()),
        "slow-canceled" if server == "a2a-sdk-0.3.26" => {
            FinalState::Running("tick 1 tick 2 ".into())
        }
        "tool" if !adk => answer(&format!("Let me check.{GREETING}")),
        "tool" | "no-partials-tool" if working_is_answer => {
            answer(&format!("Let me check.\n\n{GREETING}"))
        }
        "extension-tool" | "extension-send-tool" => answer(&format!("Let me check.\n\n{GREETING}")),
        "both" if working_is_answer => {
            answer(&format!("Looking things up...Writing the answer...\n\n{GREETING}"))
        }
        "echo" => answer("echo: hi there"),
        "keepalive" => answer("tick 1 "),
        "get-task" if server.starts_with("a2a") => answer("tick 1 tick 2 "),
        "file" if server.contains("1.4.1") => answer(&FILES.replace(": 42", ": 42.0")),
        "file" => answer(FILES),
        "ask" | "send-ask" => FinalState::Question("Which city?".into()),
        "auth" => FinalState::Question("Sign in at https://example.com/login".into()),
        "ask-followup" => answer("answer: Oslo"),
        "reject" | "error-context-mismatch" => FinalState::Error(ErrorCode::AgentRejected),
        "error-task-finished" if form == "sse" => FinalState::Error(ErrorCode::AgentRejected),
        "error-other-version" | "error-no-version-header" => {
            FinalState::Error(ErrorCode::AgentProtocolError)
        }
        "fail" | "crash" | "send-crash" | "cancel" | "slow-canceled" => failed,
        "no-streaming-error" | "error-task-finished" | "error-task-not-found" => failed,
        _ => answer(GREETING),
    }
}

#[test]
fn every_recording_gives_its_answer_exactly_once() {
    let turns = recordings().into_iter().filter(|(_, case, _)| !case.contains("card"));
    let mut count = 0;
    for (server, case, _) in turns {
        let ask = || replay(&events(&server, "ask.sse"), LIVE).outcome.paused;
        let paused = if case == "ask-followup.sse" { ask() } else { None };
        for working_text in [WorkingText::Auto, WorkingText::Progress, WorkingText::Answer] {
            let expected = expected(&server, &case, working_text);
            for live in [true, false] {
                let options = Options { working_text, live, paused: paused.as_deref(), ..LIVE };
                let end = replay(&events(&server, &case), options).end;
                // Without a live reader, the server's closing replacement really replaces.
                if !live && server.starts_with("fasta2a") && case == "tool.sse" {
                    assert_eq!(end, FinalState::Answer(GREETING.into()));
                } else {
                    assert_eq!(end, expected, "{server}/{case}, {working_text:?}, live: {live}");
                }
            }
        }
        count += 1;
    }
    assert!(count > 140, "only {count} recordings were found");
}

#[test]
fn tokens_are_passed_on_as_they_come() {
    let cases = [
        ("a2a-sdk-1.4.1", "artifact.sse"),
        ("a2a-sdk-0.3.26", "replace.sse"),
        ("adk-2.17.1", "text.sse"),
        ("adk-2.17.1", "extension-text.sse"),
        ("fasta2a-2.1.1", "text.sse"),
    ];
    for (server, case) in cases {
        let pieces = replay(&events(server, case), LIVE).pieces;
        assert_eq!(pieces, ["Hello", " wörld", " 🌍", " from", " A2A"], "{server}/{case}");
    }
}

#[test]
fn notes_thoughts_and_tools_are_progress_once_each() {
    let cases = [
        ("a2a-js-1.3.0", "both.sse", "Looking things up...\nWriting the answer..."),
        ("adk-2.17.1", "thought.sse", "The user wants a greeting."),
        ("adk-2.17.1", "extension-thought.sse", "The user wants a greeting."),
        ("adk-2.17.1", "tool.sse", "Calling weather.\nGot a result from weather.\n"),
        ("adk-2.17.1", "fail.sse", "The model failed on purpose.\n"),
    ];
    for (server, case, progress) in cases {
        assert_eq!(replay(&events(server, case), LIVE).progress, progress, "{server}/{case}");
    }
}

#[test]
fn a_tool_call_keeps_its_id_arguments_and_output() {
    let items = replay(&events("adk-2.17.1", "tool.sse"), LIVE).items;
    let [Item::ToolCall { tool, arguments }, Item::ToolResult { tool: same, output, .. }] =
        &items[..]
    else {
        panic!("{items:?}")
    };
    assert_eq!((tool, &*tool.name, &**arguments), (same, "weather", r#"{"city":"Oslo"}"#));
    assert!(tool.id.is_some() && output.starts_with('{'), "{items:?}");
}

#[test]
fn usage_is_what_the_agent_reports() {
    for case in ["text.sse", "extension-text.sse", "send-text.json"] {
        let usage = replay(&events("adk-2.17.1", case), LIVE).outcome.usage;
        assert_eq!(usage, Some(Usage { input_tokens: 7, output_tokens: 5 }), "{case}");
    }
}

#[test]
fn cards_name_their_dialect() {
    let cases = [
        ("a2a-sdk-1.4.1/card.json", Dialect::V1, true),
        ("a2a-sdk-1.4.1-rest/card.json", Dialect::V1Rest, true),
        ("a2a-sdk-1.4.1-compat/card-v1.json", Dialect::V1, true),
        ("a2a-sdk-0.3.26/card.json", Dialect::V03, true),
        ("a2a-js-1.3.0/no-streaming-card.json", Dialect::V1, false),
        ("fasta2a-0.6.0/card.json", Dialect::V03, false),
    ];
    for (file, dialect, streams) in cases {
        let card = Card::parse(&std::fs::read(recordings_dir().join(file)).unwrap()).unwrap();
        let interface = &card.usable_interfaces()[0];
        assert_eq!((interface.dialect, &interface.tenant), (dialect, &None));
        assert_eq!(card.supports_streaming(), streams);
    }
}

#[test]
fn only_a_refusal_has_a_resend_reason() {
    use ResendReason::*;
    for (server, case, _) in recordings() {
        let (resuming, expected) = match case.split_once('.').unwrap().0 {
            "error-other-version" | "error-no-version-header" => (false, Some(WrongDialect)),
            "no-streaming-error" => (false, Some(StreamingUnsupported)),
            "error-task-finished" | "error-task-not-found" => (true, Some(TaskNotResumable)),
            "send-crash" if !server.contains("js") => (true, None),
            _ => continue,
        };
        let error = RpcError::from_body(events(&server, &case).last().unwrap());
        let reason = error.and_then(|error| error.resend_reason(resuming));
        assert_eq!(reason, expected, "{server}/{case}");
    }
}

#[test]
fn any_chunking_and_any_line_ending_give_the_same_events() {
    let streams: Vec<_> =
        recordings().into_iter().filter(|(_, case, _)| case.ends_with(".sse")).collect();
    let config = crate::seeded(1, 400);
    let endings = prop::sample::select(vec!["\n", "\r\n", "\r"]);
    let sizes = prop::collection::vec(prop_oneof![1..4usize, 1..600usize], 1..20);
    proptest!(config, |(index in 0..streams.len(), ending in endings, bom: bool, sizes in sizes)| {
        let original = &streams[index].2;
        let text = std::str::from_utf8(original).unwrap().replace("\r\n", "\n").replace('\n', ending);
        let text = format!("{}{text}", if bom { "\u{feff}" } else { "" });
        let mut rest = text.as_bytes();
        let chunks = sizes.iter().cycle().map_while(|size| {
            rest.split_off(..rest.len().min(*size)).filter(|chunk| !chunk.is_empty())
        });
        prop_assert_eq!(sse_events(chunks.collect(), usize::MAX), sse_events(vec![original], usize::MAX));
    });
}

#[test]
fn invalid_and_oversized_events_are_errors() {
    let ok = || Ok("a\nb".to_owned());
    let good: &[u8] = b": ping\n\ndata: a\ndata: b\n\n";
    assert_eq!(sse_events(vec![good, b"data: \xff\n\n"], 20), [ok(), Err(StreamError::NotUtf8)]);
    assert_eq!(
        sse_events(vec![good, good, &[b'x'; 21]], 20),
        [ok(), ok(), Err(StreamError::TooLarge)]
    );
    assert_eq!(sse_events(vec![b"data: a\ndata: b\n"], 20), [ok()]);
    assert_eq!(sse_events(vec![b"data: {}"], 20), [Ok("{}".to_owned())]);
    assert_eq!(sse_events(vec![b"data: {\"cut"], 20), [Err(StreamError::Truncated)]);
}
