//! Calls that are not answered in time.

use std::time::Duration;

use modhost_protocol::peer::{CallError, Limits, Sending};
use serde_json::json;
use tokio::time::Instant;

use crate::wire::peer_and_socket;

#[tokio::test]
async fn each_call_ends_at_its_own_deadline_and_is_cancelled() {
    let (end, mut bare) = peer_and_socket(Limits::NONE);
    let mut begin = async |deadline| {
        let (peer, id) = (end.peer.clone(), end.peer.reserve_id());
        let sending = Sending { deadline, id: Some(id), trace: None };
        let call =
            tokio::spawn(async move { peer.exchange_in(sending, "any", &json!({}), None, None).await });
        assert_eq!(bare.receive().await["id"], id);
        (id, call)
    };
    let distant = Some(Instant::now() + Duration::from_secs(3600));
    let [(patient, _), (moved, moved_call), (due, due_call)] =
        [begin(None).await, begin(distant).await, begin(Some(Instant::now())).await];
    assert!(matches!(due_call.await.unwrap(), Err(CallError::Late)));
    assert_eq!(bare.receive().await, json!({"jsonrpc": "2.0", "method": "$/cancel", "params": {"id": due}}));
    assert!(end.peer.is_open(moved));

    end.peer.move_deadline(moved, Some(Instant::now()));
    assert!(matches!(moved_call.await.unwrap(), Err(CallError::Late)));
    assert!(end.peer.is_open(patient));
}
