//! Bytes that follow a message.

use bytes::Bytes;
use modhost_protocol::peer::{CallError, Limits};
use serde_json::json;

use crate::wire::{peer_and_socket, two_peers};

#[tokio::test]
async fn attachments_of_any_size_and_content_reach_their_own_calls() {
    let (left, right) = two_peers(Limits::NONE);
    [&left, &right].iter().for_each(|end| end.peer.agree_on_attachments());
    let peer = &left.peer;
    let calls = [0, 1, 16_384, 3, 5 << 20, 70_000].map(|size: usize| async move {
        let sent: Bytes = b"\n{\xff\r".iter().copied().cycle().take(size).collect();
        let reply = peer.exchange("reverse", &json!({}), Some(&sent), None).await.unwrap();
        assert!(reply.attached.unwrap().iter().eq(sent.iter().rev()), "{size}");
        assert_eq!(
            peer.call("echo", &json!({"n": size}), None).await.unwrap(),
            json!({"n": size}).to_string()
        );
    });
    futures_util::future::join_all(calls).await;
}

#[tokio::test]
async fn without_the_feature_the_name_means_nothing() {
    let (_end, mut bare) = peer_and_socket(Limits::NONE);
    bare.send(json!({"method": "note", "attached": 5})).await;
    bare.assert_served().await;
}

#[tokio::test]
async fn an_attachment_counts_towards_the_limit_both_ways() {
    let (end, mut bare) = peer_and_socket(Limits { message_bytes: 1000, ..Limits::NONE });
    end.peer.agree_on_attachments();
    let refused = end.peer.exchange("reverse", &json!({}), Some(&vec![0; 990].into()), None).await;
    assert!(matches!(refused, Err(CallError::TooLarge(1000))));
    bare.assert_served().await;
    let call = end.call("echo", json!({}));
    let id = bare.receive().await["id"].clone();
    bare.send(json!({"id": id, "result": {}, "attached": 990})).await;
    bare.write("\n".repeat(990)).await;
    assert!(matches!(call.await.unwrap(), Err(CallError::AnswerTooLarge(1000))));
    bare.assert_served().await;
}

#[tokio::test]
async fn an_answer_whose_attachment_is_cut_short_is_lost_and_not_delivered_in_part() {
    let (end, mut bare) = peer_and_socket(Limits::NONE);
    end.peer.agree_on_attachments();
    let call = end.call("echo", json!({}));
    let id = bare.receive().await["id"].clone();
    bare.send(json!({"id": id, "result": {}, "attached": 10})).await;
    bare.write("short").await;
    drop(bare);
    assert!(matches!(call.await.unwrap(), Err(CallError::Lost)));
}
