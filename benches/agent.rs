//! The benchmark's A2A 1.0 agent. It does as little as it can, and needs no crate.
//!
//! `SendMessage` gets 64 words in one reply. `SendStreamingMessage` gets them as 64 events, each
//! in a write of its own; with `paced` in the message, 10 ms apart; with `slowly`, two seconds
//! apart; and with `hugely`, each repeated so that they come to about 30 MiB.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::thread;
use std::time::Duration;

const WORDS: usize = 64;
const PAUSES: [(&str, Duration); 2] =
    [("paced", Duration::from_millis(10)), ("slowly", Duration::from_secs(2))];
const HUGE_REPEATS: usize = 70_000;
const STACK_BYTES: usize = 64 << 10;
const TASK: &str = "5eb5a2c4-0d0c-4a0e-9f53-6f1c7a1d2b3e";
const CARD: &str = r#"{"name":"bench","capabilities":{"streaming":true},
    "supportedInterfaces":[{"url":"/","protocolBinding":"JSONRPC","protocolVersion":"1.0"}]}"#;

fn main() -> io::Result<()> {
    let listener = TcpListener::bind("127.0.0.1:0")?;
    println!("{}", listener.local_addr()?.port());
    for stream in listener.incoming() {
        let stream = stream?;
        thread::Builder::new().stack_size(STACK_BYTES).spawn(move || serve(&stream))?;
    }
    Ok(())
}

fn serve(mut stream: &TcpStream) -> io::Result<()> {
    stream.set_nodelay(true)?;
    let mut reader = BufReader::new(stream);
    let whole: String = (0..WORDS).map(|n| format!("word{n} ")).collect();
    while let Some(body) = read_request(&mut reader)? {
        let context =
            body.split_once(r#""contextId":""#).and_then(|(_, rest)| rest.split('"').next());
        let context = format!(r#""contextId":"{}""#, context.unwrap_or_default());
        if body.contains("SendStreamingMessage") {
            send_events(stream, &context, &body)?;
            continue;
        }
        let json = match body.is_empty() {
            true => CARD.to_owned(),
            false => task(&context, "COMPLETED", &artifact(&whole)),
        };
        let head = "HTTP/1.1 200 OK\r\nContent-Type: application/json\r\nContent-Length";
        stream.write_all(format!("{head}: {}\r\n\r\n{json}", json.len()).as_bytes())?;
    }
    Ok(())
}

fn read_request(reader: &mut impl BufRead) -> io::Result<Option<String>> {
    let (mut line, mut len) = (String::new(), 0);
    while line != "\r\n" {
        line.clear();
        if reader.read_line(&mut line)? == 0 {
            return Ok(None);
        }
        line.make_ascii_lowercase();
        if let Some(value) = line.strip_prefix("content-length:") {
            len = value.trim().parse().map_err(io::Error::other)?;
        }
    }
    io::read_to_string(reader.take(len)).map(Some)
}

fn send_events(mut stream: &TcpStream, context: &str, request: &str) -> io::Result<()> {
    let chunk =
        |json: String| format!("{:x}\r\ndata: {json}\n\n\r\n", json.len() + "data: \n\n".len());
    let update = |kind, fields| {
        chunk(result(&format!(r#""{kind}":{{"taskId":"{TASK}",{context},{fields}}}"#)))
    };
    let head = "HTTP/1.1 200 OK\r\nContent-Type: text/event-stream\r\nTransfer-Encoding: chunked";
    stream
        .write_all(format!("{head}\r\n\r\n{}", chunk(task(context, "WORKING", ""))).as_bytes())?;
    let pause = PAUSES.iter().find(|(word, _)| request.contains(word));
    let repeats = if request.contains("hugely") { HUGE_REPEATS } else { 1 };
    for n in 0..WORDS {
        let text = format!("word{n} ").repeat(repeats);
        let fields = format!(r#""artifact":{},"append":{}"#, artifact(&text), n > 0);
        stream.write_all(update("artifactUpdate", fields).as_bytes())?;
        if let Some((_, pause)) = pause {
            thread::sleep(*pause);
        }
    }
    let end = update("statusUpdate", r#""status":{"state":"TASK_STATE_COMPLETED"}"#.into());
    stream.write_all(format!("{end}0\r\n\r\n").as_bytes())
}

fn artifact(text: &str) -> String {
    format!(r#"{{"artifactId":"answer","parts":[{{"text":"{text}"}}]}}"#)
}

fn task(context: &str, state: &str, artifacts: &str) -> String {
    let status = format!(r#""status":{{"state":"TASK_STATE_{state}"}}"#);
    result(&format!(r#""task":{{"id":"{TASK}",{context},{status},"artifacts":[{artifacts}]}}"#))
}

fn result(fields: &str) -> String {
    format!(r#"{{"jsonrpc":"2.0","id":"1","result":{{{fields}}}}}"#)
}
