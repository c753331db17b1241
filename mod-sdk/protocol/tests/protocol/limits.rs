//! What bounds a connection's memory.

use modhost_protocol::{
    contract::code,
    peer::{CallError, Closed, Limits},
};
use serde_json::json;
use tokio::io::AsyncWriteExt;

use crate::wire::{peer_and_socket, remote_code, two_peers};

const SMALL: Limits = Limits { message_bytes: 1000, ..Limits::NONE };

#[tokio::test]
async fn a_message_too_large_to_send_fails_and_keeps_the_connection() {
    let (end, mut bare) = peer_and_socket(SMALL);
    let params = json!({"pad": "x".repeat(1000)});
    assert!(matches!(end.peer.call("any", &params, None).await, Err(CallError::TooLarge(1000))));
    assert!(!end.peer.notify("log", &params));
    bare.assert_served().await;
}

#[tokio::test]
async fn an_answer_too_large_to_send_fails_its_call_and_keeps_the_connection() {
    let (left, _right) = two_peers(SMALL);
    assert_eq!(remote_code(left.peer.call("inflate", &json!({"bytes": 1000}), None).await), code::TOO_LARGE);
    assert_eq!(left.peer.call("inflate", &json!({"bytes": 2}), None).await.unwrap(), r#""xx""#);
}

#[tokio::test]
async fn an_adopted_limit_bounds_only_what_is_sent() {
    let (end, mut bare) = peer_and_socket(Limits::NONE);
    end.peer.limit_outgoing(1000);
    let params = json!({"pad": "x".repeat(1000)});
    assert!(matches!(end.peer.call("any", &params, None).await, Err(CallError::TooLarge(1000))));
    bare.send(json!({"method": "log", "params": params})).await;
    bare.assert_served().await;
}

#[tokio::test]
async fn a_line_one_byte_too_long_closes_the_connection_before_it_ends() {
    let (end, mut bare) = peer_and_socket(SMALL);
    bare.write(format!("{:1000}\n", r#"{"jsonrpc":"2.0","method":"log"}"#)).await;
    bare.assert_served().await;
    bare.write("x".repeat(1001)).await;
    assert!(matches!(end.running.await.unwrap(), Closed::TooLong(1000)));
}

#[tokio::test]
async fn requests_past_the_open_limits_are_refused_until_some_are_answered() {
    for limits in [Limits { open_requests: 2, ..SMALL }, Limits { open_request_bytes: 150, ..SMALL }] {
        let (end, mut bare) = peer_and_socket(limits);
        for id in 1..=3 {
            bare.send(json!({"id": id, "method": "hold", "params": {"pad": "x".repeat(100)}})).await;
        }
        let refusal = bare.receive().await;
        assert_eq!((&refusal["id"], &refusal["error"]["code"]), (&json!(3), &json!(code::OVERLOADED)));
        end.gate.add_permits(1);
        assert_eq!(bare.receive().await["result"], "released");
        bare.assert_served().await;
    }
}

#[tokio::test]
async fn a_reused_id_still_counts_towards_the_limit() {
    let (_end, mut bare) = peer_and_socket(Limits { open_requests: 2, ..SMALL });
    for _ in 0..3 {
        bare.send(json!({"id": 1, "method": "hold"})).await;
    }
    assert_eq!(bare.receive().await["error"]["code"], code::OVERLOADED);
}

#[tokio::test]
async fn requests_past_the_running_limit_wait_their_turn() {
    let (mut end, mut bare) = peer_and_socket(Limits { running_requests: 1, ..SMALL });
    bare.send(json!({"id": 1, "method": "hold"})).await;
    assert_eq!(end.event().await, "held");
    bare.send(json!({"id": 2, "method": "echo"})).await;
    bare.send(json!({"method": "read"})).await;
    assert_eq!(end.event().await, "read {}");
    end.gate.add_permits(1);
    assert_eq!([bare.receive().await["id"].clone(), bare.receive().await["id"].clone()], [1, 2]);
}

#[tokio::test]
async fn a_side_that_asks_without_ever_reading_is_cut_off() {
    let (end, mut bare) = peer_and_socket(Limits { open_requests: 0, ..Limits::NONE });
    // A refusal repeats the id, so a long one fills the queue in few requests.
    let request = format!("{}\n", json!({"jsonrpc": "2.0", "id": "x".repeat(100_000), "method": "echo"}));
    while bare.0.write_all(request.as_bytes()).await.is_ok() {}
    assert!(matches!(end.running.await.unwrap(), Closed::NotReading));
}
