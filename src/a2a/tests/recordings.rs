//! What real servers sent, byte for byte, from `tests/wire/`.

use std::path::{Path, PathBuf};

use proptest::prelude::*;

use super::*;
use crate::turn::{Item, Usage};

const GREETING: &str = "Hello wörld 🌍 from A2A";
const FILES: &str = "Here are the files.\n\n![pixel.png](data:image/png;base64,iVBORw0KGgoAAAANSUhEUgAAAA\
    EAAAABCAIAAACQd1PeAAAADElEQVR42mP4z8AAAAMBAQD3A0FDAAAAAElFTkSuQmCC)\n\n\
    [report.pdf](https://example.com/report.pdf)\n\n\
    ```json\n{\n  \"answer\": 42,\n  \"tags\": [\n    \"a\",\n    \"b\"\n  ]\n}\n```";

fn wire() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/wire")
}

/// Each recording's server, case and bytes.
fn recordings() -> Vec<(String, String, Vec<u8>)> {
    let entries = |dir: &Path| dir.read_dir().unwrap().map(|entry| entry.unwrap().path());
    let name = |path: &Path| path.file_name().unwrap().to_str().unwrap().to_owned();
    let files = entries(&wire()).filter(|dir| dir.is_dir()).flat_map(|dir| entries(&dir));
    let read =
        |file: PathBuf| (name(file.parent().unwrap()), name(&file), std::fs::read(file).unwrap());
    let mut all: Vec<_> = files.map(read).collect();
    all.sort();
    all
}

fn events(server: &str, case: &str) -> Vec<String> {
    let bytes = std::fs::read(wire().join(server).join(case)).unwrap();
    if case.ends_with(".json") {
        return vec!["LOST".into(), String::from_utf8(bytes).unwrap()];
    }
    frames(vec![&bytes], usize::MAX).into_iter().map(Result::unwrap).collect()
}

fn expected(server: &str, case: &str, working_text: WorkingText) -> End {
    let answer = |text: &str| End::Answer(text.into());
    let adk = server.starts_with("adk");
    let speaks = working_text == WorkingText::Answer || adk && working_text == WorkingText::Auto;
    let (name, form) = case.split_once('.').unwrap();
    match name {
        "send-text" | "send-tool" if server.starts_with("fasta2a") => End::Running(String::new()),
        "send-immediate" => End::Running(String::new()),
        "crash" if server == "a2a-sdk-0.3.26" => End::Running("Hello".into()),
        "slow-canceled" if server == "a2a-sdk-0.3.26" => End::Running("tick 1 tick 2 ".into()),
        "tool" if !adk => answer(&format!("Let me check.{GREETING}")),
        "tool" | "no-partials-tool" if speaks => answer(&format!("Let me check.\n\n{GREETING}")),
        "extension-tool" | "extension-send-tool" => answer(&format!("Let me check.\n\n{GREETING}")),
        "both" if speaks => {
            answer(&format!("Looking things up...Writing the answer...\n\n{GREETING}"))
        }
        "echo" => answer("echo: hi there"),
        "keepalive" => answer("tick 1 "),
        "get-task" if server.starts_with("a2a") => answer("tick 1 tick 2 "),
        "file" if server.contains("1.4.1") => answer(&FILES.replace(": 42", ": 42.0")),
        "file" => answer(FILES),
        "ask" | "send-ask" => End::Question("Which city?".into()),
        "auth" => End::Question("Sign in at https://example.com/login".into()),
        "ask-followup" => answer("answer: Oslo"),
        "reject" | "error-context-mismatch" => End::Error(ErrorCode::AgentRejected),
        "error-task-finished" if form == "sse" => End::Error(ErrorCode::AgentRejected),
        "error-other-version" | "error-no-version-header" => {
            End::Error(ErrorCode::AgentProtocolError)
        }
        "fail"
        | "crash"
        | "send-crash"
        | "cancel"
        | "slow-canceled"
        | "no-streaming-error"
        | "error-task-finished"
        | "error-task-not-found" => End::Error(ErrorCode::AgentFailed),
        _ => answer(GREETING),
    }
}

#[test]
fn every_recording_gives_its_answer_exactly_once() {
    let turns = recordings().into_iter().filter(|(_, case, _)| !case.contains("card"));
    let mut count = 0;
    for (server, case, _) in turns {
        let asked = (case == "ask-followup.sse").then(|| play(&events(&server, "ask.sse"), LIVE));
        let paused = asked.and_then(|asked| asked.outcome.paused);
        for working_text in [WorkingText::Auto, WorkingText::Progress, WorkingText::Answer] {
            let expected = expected(&server, &case, working_text);
            for live in [true, false] {
                let setup = Setup { working_text, live, paused: paused.as_deref() };
                let end = play(&events(&server, &case), setup).end;
                // Without a live reader, the server's closing replacement really replaces.
                if !live && server.starts_with("fasta2a") && case == "tool.sse" {
                    assert_eq!(end, End::Answer(GREETING.into()));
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
        let pieces = play(&events(server, case), LIVE).pieces;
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
        assert_eq!(play(&events(server, case), LIVE).progress, progress, "{server}/{case}");
    }
}

#[test]
fn a_tool_call_keeps_its_id_arguments_and_output() {
    let mut items = Vec::new();
    let mut answer = Answer::new(WorkingText::Auto, true, None, |event| {
        items.extend(if let Event::Item(item) = event { Some(item.clone()) } else { None });
    });
    events("adk-2.17.1", "tool.sse")
        .iter()
        .for_each(|event| drop(answer.apply(decode(event).unwrap())));
    let [Item::ToolCall { tool, arguments }, Item::ToolResult { tool: same, output, .. }] =
        &items[..]
    else {
        panic!("{items:?}")
    };
    assert_eq!((tool, &*tool.name, &**arguments), (same, "weather", r#"{"city":"Oslo"}"#));
    assert!(tool.id.is_some() && output.starts_with('{'), "{items:?}");
}

#[test]
fn usage_is_the_agents_own() {
    for case in ["text.sse", "extension-text.sse", "send-text.json"] {
        let usage = play(&events("adk-2.17.1", case), LIVE).outcome.usage;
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
        let card = Card::parse(&std::fs::read(wire().join(file)).unwrap()).unwrap();
        let offer = &card.usable_interfaces()[0];
        assert_eq!(
            (offer.dialect, &offer.tenant, card.supports_streaming()),
            (dialect, &None, streams)
        );
    }
}

#[test]
fn refusals_are_told_from_failures() {
    for (server, case, _) in recordings() {
        let (resuming, expected) = match case.split_once('.').unwrap().0 {
            "error-other-version" | "error-no-version-header" => {
                (false, Some(ResendReason::WrongDialect))
            }
            "no-streaming-error" => (false, Some(ResendReason::StreamingUnsupported)),
            "error-task-finished" | "error-task-not-found" => {
                (true, Some(ResendReason::TaskNotResumable))
            }
            "send-crash" if !server.contains("js") => (true, None),
            _ => continue,
        };
        let fault = RpcError::from_body(events(&server, &case).last().unwrap()).unwrap();
        assert_eq!(fault.resend_reason(resuming), expected, "{server}/{case}");
    }
}

#[test]
fn any_chunking_and_any_line_ending_give_the_same_events() {
    let streams: Vec<_> =
        recordings().into_iter().filter(|(_, case, _)| case.ends_with(".sse")).collect();
    let config = crate::seeded(1, 400);
    let endings = prop::sample::select(vec!["\n", "\r\n", "\r"]);
    let sizes = prop::collection::vec(prop_oneof![1..4usize, 1..600usize], 1..20);
    proptest!(config, |(at in 0..streams.len(), ending in endings, bom: bool, sizes in sizes)| {
        let original = &streams[at].2;
        let text = std::str::from_utf8(original).unwrap().replace("\r\n", "\n").replace('\n', ending);
        let text = format!("{}{text}", if bom { "\u{feff}" } else { "" });
        let mut rest = text.as_bytes();
        let chunks = sizes.iter().cycle().map_while(|size| {
            rest.split_off(..rest.len().min(*size)).filter(|chunk| !chunk.is_empty())
        });
        prop_assert_eq!(frames(chunks.collect(), usize::MAX), frames(vec![original], usize::MAX));
    });
}

#[test]
fn the_guard_stops_invalid_and_oversized_events() {
    let ok = || Ok("a\nb".to_owned());
    let good: &[u8] = b": ping\n\ndata: a\ndata: b\n\n";
    assert_eq!(frames(vec![good, b"data: \xff\n\n"], 20), [ok(), Err(StreamError::NotUtf8)]);
    assert_eq!(frames(vec![good, good, &[b'x'; 21]], 20), [ok(), ok(), Err(StreamError::TooLarge)]);
    assert_eq!(frames(vec![b"data: a\ndata: b\n"], 20), [ok()]);
    assert_eq!(frames(vec![b"data: {}"], 20), [Ok("{}".to_owned())]);
    assert_eq!(frames(vec![b"data: {\"cut"], 20), [Err(StreamError::Truncated)]);
}
