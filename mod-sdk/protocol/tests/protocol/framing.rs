//! One message a line, whatever is in it and however it is cut.

use std::{
    io,
    pin::Pin,
    task::{Context, Poll},
};

use bytes::Bytes;
use modhost_protocol::{
    Body, RawJson,
    messages::RouteReply,
    peer::{Closed, Limits, LineError, LineReader},
};
use proptest::{collection::vec, prelude::*};
use serde_json::{Value, value::RawValue};
use tokio::io::{AsyncRead, ReadBuf};

use crate::{
    strategies::{json, pieces, seeded, text},
    wire::{Script, two_peers},
};

fn block_on<T>(future: impl Future<Output = T>) -> T {
    tokio::runtime::Builder::new_current_thread().enable_io().build().unwrap().block_on(future)
}

/// Gives out its bytes in reads of the given sizes, over and over. A socket would join them.
struct Chunked<'a>(&'a [u8], Vec<usize>);

impl AsyncRead for Chunked<'_> {
    fn poll_read(
        mut self: Pin<&mut Self>,
        _: &mut Context<'_>,
        into: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let (chunk, rest) = self.0.split_at(self.1[0].min(self.0.len()).min(into.remaining()));
        into.put_slice(chunk);
        self.0 = rest;
        self.1.rotate_left(1);
        Poll::Ready(Ok(()))
    }
}

/// The lines of a stream, and whether it ended at one that is too long.
fn lines_of(stream: &[u8], sizes: Vec<usize>, limit: usize) -> (Vec<Vec<u8>>, bool) {
    let (mut reader, mut lines) = (LineReader::new(Chunked(stream, sizes), limit), Vec::new());
    block_on(async {
        loop {
            match reader.next().await {
                Ok(Some(line)) => lines.push(line.to_vec()),
                end => return (lines, matches!(end, Err(LineError::TooLong(_)))),
            }
        }
    })
}

fn line() -> impl Strategy<Value = Vec<u8>> {
    let byte = || any::<u8>().prop_filter("a line holds no break", |byte| *byte != b'\n');
    prop_oneof![
        9 => vec(byte(), 0..40),
        // Long enough to make the reader grow its buffer, and give it up again.
        1 => (byte(), 10_000..100_000usize).prop_map(|(byte, length)| vec![byte; length]),
    ]
}

fn chunk_sizes() -> impl Strategy<Value = Vec<usize>> {
    vec(prop_oneof![1..50usize, 1..100_000usize], 1..6)
}

/// Sends a body to the other side and back.
fn echoed(body: Body) -> Bytes {
    block_on(async {
        let (left, _right) = two_peers(Limits::NONE);
        let reply = RouteReply { body, ..RouteReply::default() };
        left.peer.ask::<RouteReply>("echo", &reply).await.unwrap().body.into_bytes()
    })
}

fn nearly_a_message() -> impl Strategy<Value = Vec<u8>> {
    const FIELDS: &[&str] = &[
        r#","id":1"#,
        r#","id":null"#,
        r#","id":"\ud800""#,
        r#","id":1e999"#,
        r#","method":"x""#,
        r#","method":"$/cancel""#,
        r#","method":"$/progress""#,
        r#","params":{"id":1}"#,
        r#","params":7"#,
        r#","result":[]"#,
        r#","error":{"code":1e40}"#,
        ",",
        "\r",
        "}",
        "\0",
    ];
    pieces(FIELDS, 4).prop_map(|fields| format!(r#"{{"jsonrpc":"2.0"{fields}}}"#).into_bytes())
}

proptest! {
    #![proptest_config(seeded(256))]

    #[test]
    fn any_chunking_gives_the_same_lines(lines in vec(line(), 0..8), cut in line(), sizes in chunk_sizes()) {
        let stream = [&lines[..], &[cut]].concat().join(&b'\n');
        prop_assert!(lines_of(&stream, sizes, usize::MAX) == (lines, false));
    }

    #[test]
    fn reading_stops_at_the_first_line_past_the_limit(
        lines in vec(line(), 1..8), sizes in chunk_sizes(), limit in 20..45usize,
    ) {
        let stream = [lines.join(&b'\n'), vec![b'\n']].concat();
        let fitting: Vec<_> = lines.iter().take_while(|line| line.len() <= limit).cloned().collect();
        let is_cut_off = fitting.len() < lines.len();
        prop_assert_eq!(lines_of(&stream, sizes, limit), (fitting, is_cut_off));
    }

    #[test]
    fn a_body_of_any_bytes_arrives_unchanged(
        bytes in prop_oneof![vec(any::<u8>(), 0..200), text().prop_map(String::into_bytes)],
    ) {
        prop_assert_eq!(echoed(Body::from_bytes(&bytes.clone().into())), bytes);
    }

    #[test]
    fn a_body_of_any_json_arrives_unchanged(value in json(text())) {
        let written = format!("\u{feff}{value:#}\n").replace('\n', "\r\n");
        let body = Body::Json(RawJson::from_slice(written.as_bytes()).unwrap());
        prop_assert_eq!(serde_json::from_slice::<Value>(&echoed(body)).unwrap(), value);
    }

    #[test]
    fn raw_parameters_on_many_lines_cannot_break_the_framing(value in json(text())) {
        let params = RawValue::from_string(format!("{{\n\"value\": {value:#}\n}}")).unwrap();
        let echoed = block_on(async {
            let (left, _right) = two_peers(Limits::NONE);
            left.peer.ask::<Value>("echo", &params).await
        });
        prop_assert_eq!(&echoed.unwrap()["value"], &value);
    }

    #[test]
    fn any_input_is_read_to_its_end_or_refused_at_one_of_its_lines(
        lines in vec(prop_oneof![1 => line(), 5 => nearly_a_message()], 1..5), sizes in chunk_sizes(),
    ) {
        let stream = [lines.join(&b'\n'), vec![b'\n']].concat();
        let (script, _events) = Script::new(Limits::NONE);
        let closed = block_on(script.peer.run(Chunked(&stream, sizes), tokio::io::sink(), &script));
        let read = script.peer.lines_received() as usize;
        match closed {
            Closed::Hangup => prop_assert_eq!(read, lines.len()),
            Closed::NotJsonRpc { line, .. } => prop_assert_eq!(&line, &lines[read - 1]),
            other => prop_assert!(false, "{other:?}"),
        }
    }
}

#[test]
fn numbers_keep_their_digits() {
    let numbers = "[1180591620717411303425,0.10,1e999,-0]";
    assert_eq!(echoed(Body::Json(RawJson::from_slice(numbers.as_bytes()).unwrap())), numbers);
}
