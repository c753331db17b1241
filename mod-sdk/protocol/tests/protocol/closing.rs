//! How a connection ends, and what each open call then learns.

use modhost_protocol::peer::{CallError, Closed, Limits};
use serde_json::json;
use tokio::io::AsyncReadExt;

use crate::wire::peer_and_socket;

#[tokio::test]
async fn a_line_that_is_no_json_rpc_closes_the_connection_and_is_quoted() {
    for sent in [
        &b"Listening on port 3000"[..],
        b"\xff\xfe",
        b"{",
        b"{}",
        br#"{"jsonrpc":"2.0"}"#,
        br#"{"id":1,"method":"echo"}"#,
        br#"{"jsonrpc":"1.0","id":1,"method":"echo"}"#,
        br#"{"jsonrpc":"2.0","id":1,"method":7}"#,
        br#"{"jsonrpc":"2.0","method":"a"} trailing"#,
        br#"[{"jsonrpc":"2.0","id":1,"method":"echo"}]"#,
    ] {
        let (end, mut bare) = peer_and_socket(Limits::NONE);
        bare.write([sent, b"\n"].concat()).await;
        let closed = end.running.await.unwrap();
        assert!(matches!(&closed, Closed::NotJsonRpc { line, .. } if line == sent), "{closed:?}");
        assert!(end.peer.is_closed());
    }
}

#[tokio::test]
async fn a_call_that_was_read_is_lost() {
    let (end, mut bare) = peer_and_socket(Limits::NONE);
    let call = end.call("any", json!({}));
    bare.receive().await;
    drop(bare);
    assert!(matches!(call.await.unwrap(), Err(CallError::Lost)));
    assert!(matches!(end.running.await.unwrap(), Closed::Hangup));
}

// Other systems do not tell a socket closed with unread bytes from any other.
#[cfg(target_os = "linux")]
#[tokio::test]
async fn the_last_call_left_in_the_socket_is_unread_and_an_earlier_one_is_lost() {
    let (end, mut bare) = peer_and_socket(Limits::NONE);
    let read = end.call("any", json!({}));
    bare.receive().await;
    let unread = end.call("any", json!({}));
    // Past the buffer, which would take the whole line.
    bare.0.get_mut().read_u8().await.unwrap();
    drop(bare);
    assert!(matches!(read.await.unwrap(), Err(CallError::Lost)));
    assert!(matches!(unread.await.unwrap(), Err(CallError::Unread)));
}

#[tokio::test]
async fn a_call_written_only_in_part_is_unread() {
    let (end, mut bare) = peer_and_socket(Limits::NONE);
    let call = end.call("any", json!({"pad": "x".repeat(8 << 20)}));
    bare.0.read_u8().await.unwrap();
    drop(bare);
    assert!(matches!(call.await.unwrap(), Err(CallError::Unread)));
}

#[tokio::test]
async fn a_call_still_waiting_for_room_is_not_sent() {
    let (end, mut bare) = peer_and_socket(Limits::NONE);
    let large = || end.call("any", json!({"pad": "x".repeat(8 << 20)}));
    let _in_the_socket = large();
    bare.0.read_u8().await.unwrap();
    let (queued, waiting) = (large(), end.call("any", json!({})));
    drop(bare);
    assert!(matches!(queued.await.unwrap(), Err(CallError::Unread)));
    assert!(matches!(waiting.await.unwrap(), Err(CallError::NotSent)));
}

#[tokio::test]
async fn nothing_is_sent_after_the_end() {
    let (end, bare) = peer_and_socket(Limits::NONE);
    drop(bare);
    end.running.await.unwrap();
    assert!(matches!(end.peer.call("any", &json!({}), None).await, Err(CallError::NotSent)));
    assert!(!end.peer.notify("log", &json!({})));
}

#[tokio::test]
async fn an_answer_sent_just_before_the_end_still_counts() {
    let (end, mut bare) = peer_and_socket(Limits::NONE);
    let call = end.call("any", json!({}));
    let id = bare.receive().await["id"].clone();
    bare.send(json!({"id": id, "result": "done"})).await;
    drop(bare);
    // Makes the writer fail too.
    end.peer.notify("log", &json!({}));
    assert_eq!(call.await.unwrap().unwrap(), r#""done""#);
}

#[tokio::test]
async fn an_answer_cut_short_is_a_hangup_and_no_answer() {
    let (end, mut bare) = peer_and_socket(Limits::NONE);
    let call = end.call("any", json!({}));
    let id = bare.receive().await["id"].clone();
    bare.write(format!(r#"{{"jsonrpc":"2.0","id":{id},"resu"#)).await;
    drop(bare);
    assert!(matches!(call.await.unwrap(), Err(CallError::Lost)));
    assert!(matches!(end.running.await.unwrap(), Closed::Hangup));
}

#[tokio::test]
async fn dropping_the_run_fails_open_calls() {
    let (end, mut bare) = peer_and_socket(Limits::NONE);
    let call = end.call("any", json!({}));
    bare.receive().await;
    end.running.abort();
    assert!(matches!(call.await.unwrap(), Err(CallError::Lost)));
}

#[tokio::test]
async fn the_end_cancels_every_handler_even_under_a_reused_id() {
    let (mut end, mut bare) = peer_and_socket(Limits::NONE);
    for id in [1, 2, 2] {
        bare.send(json!({"id": id, "method": "hold"})).await;
        assert_eq!(end.event().await, "held");
    }
    drop(bare);
    for _ in 0..3 {
        assert_eq!(end.event().await, "cancelled");
    }
}

#[tokio::test]
async fn a_step_after_an_answer_cannot_cut_it_short() {
    let (mut end, mut bare) = peer_and_socket(Limits::NONE);
    let params = json!({"pad": "x".repeat(2 << 20)});
    bare.send(json!({"id": 1, "method": "last_words", "params": params})).await;
    let (answer, ()) = tokio::join!(bare.receive(), async {
        assert_eq!(end.event().await, "written");
        end.running.abort();
    });
    assert!(answer["result"] == params);
}
