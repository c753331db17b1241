//! Requests, answers and notifications on a connection that stays open.

use std::{
    io,
    pin::Pin,
    sync::Arc,
    task::{Context, Poll},
};

use futures_util::future::join_all;
use modhost_protocol::{
    contract::code,
    messages::Progress,
    peer::{CallContext, CallError, Limits},
};
use parking_lot::Mutex;
use serde_json::{Value, json, value::RawValue};
use tokio::{
    io::{AsyncWrite, BufReader},
    net::{UnixStream, unix::OwnedWriteHalf},
};

use crate::wire::{Bare, Script, peer_and_socket, remote_code, two_peers};

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn calls_flow_both_ways_at_once_and_each_gets_its_own_answer() {
    let (left, right) = two_peers(Limits::NONE);
    let calls: Vec<_> = (0..500)
        .flat_map(|n| [(&left, json!({"left": n})), (&right, json!({"right": n}))])
        .map(|(end, params)| (end.call("echo", params.clone()), params))
        .collect();
    for (call, params) in calls {
        assert_eq!(call.await.unwrap().unwrap(), params.to_string());
    }
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn handlers_that_call_back_never_deadlock_on_full_sockets() {
    let (left, right) = two_peers(Limits::NONE);
    let params = RawValue::from_string(format!(r#"{{"pad":"{}"}}"#, "x".repeat(1_000_000))).unwrap();
    let is_echoed = async |n: usize| {
        let end = [&left, &right][n % 2];
        end.peer.call("call_back", &params, None).await.unwrap() == params.get()
    };
    assert_eq!(join_all((0..200).map(is_echoed)).await, [true; 200]);
}

#[tokio::test]
async fn answers_may_come_in_any_order() {
    let (end, mut bare) = peer_and_socket(Limits::NONE);
    let calls = [end.call("a", json!({})), end.call("b", json!({}))];
    for request in [bare.receive().await, bare.receive().await].iter().rev() {
        bare.send(json!({"id": request["id"], "result": request["method"]})).await;
    }
    for (call, expected) in calls.into_iter().zip([r#""a""#, r#""b""#]) {
        assert_eq!(call.await.unwrap().unwrap(), expected);
    }
}

#[tokio::test]
async fn a_dropped_call_is_cancelled_and_its_late_answer_is_dropped() {
    let (end, mut bare) = peer_and_socket(Limits::NONE);
    let call = end.call("slow", json!({}));
    let id = bare.receive().await["id"].clone();
    call.abort();
    assert_eq!(bare.receive().await, json!({"jsonrpc": "2.0", "method": "$/cancel", "params": {"id": id}}));

    let next = end.call("next", json!({}));
    let next_id = bare.receive().await["id"].clone();
    bare.send(json!({"id": id, "result": "late"})).await;
    bare.send(json!({"id": next_id, "result": "mine"})).await;
    assert_eq!(next.await.unwrap().unwrap(), r#""mine""#);
    bare.assert_served().await;
}

#[tokio::test]
async fn a_cancelled_request_tells_its_handler_and_gets_no_answer() {
    let (mut end, mut bare) = peer_and_socket(Limits::NONE);
    for id in [json!(4), json!("four")] {
        bare.send(json!({"id": id, "method": "hold"})).await;
        assert_eq!(end.event().await, "held");
        bare.send(json!({"method": "$/cancel", "params": {"id": id, "reason": "bored"}})).await;
        assert_eq!(end.event().await, "cancelled");
        bare.assert_served().await;
    }
}

#[tokio::test]
async fn unknown_ids_and_notifications_and_blank_lines_are_ignored() {
    let (_end, mut bare) = peer_and_socket(Limits::NONE);
    for message in [
        json!({"id": 999, "result": 1}),
        json!({"id": "never asked", "error": {"code": 1, "message": "?"}}),
        json!({"id": null, "error": {"code": -32700, "message": "parse error"}}),
        json!({"method": "from.the.future", "params": [1]}),
        json!({"method": "$/cancel", "params": {"id": 999}}),
        json!({"method": "$/cancel"}),
        json!({"method": "$/progress", "params": {"id": 999, "progress": 1}}),
    ] {
        bare.send(message).await;
    }
    bare.write("\n \r\n").await;
    bare.assert_served().await;
}

#[tokio::test]
async fn unknown_fields_are_ignored() {
    let (end, mut bare) = peer_and_socket(Limits::NONE);
    bare.send(json!({"id": 1, "method": "echo", "params": {}, "trace": {"a": [1]}})).await;
    assert_eq!(bare.receive().await, json!({"jsonrpc": "2.0", "id": 1, "result": {}}));

    let call = end.call("any", json!({}));
    let id = bare.receive().await["id"].clone();
    bare.send(json!({"id": id, "result": null, "error": null, "took": 3})).await;
    assert_eq!(call.await.unwrap().unwrap(), "null");
}

#[tokio::test]
async fn an_unknown_method_gets_32601() {
    let (left, _right) = two_peers(Limits::NONE);
    assert_eq!(remote_code(left.peer.call("teleport", &json!({}), None).await), -32601);
}

#[tokio::test]
async fn a_request_with_an_odd_id_is_refused_under_that_id() {
    let (_end, mut bare) = peer_and_socket(Limits::NONE);
    for id in [json!(-1), json!(1.5), json!([1]), json!(true)] {
        bare.send(json!({"id": id, "method": "echo"})).await;
        let answer = bare.receive().await;
        assert_eq!((&answer["id"], &answer["error"]["code"]), (&id, &json!(-32600)));
    }
}

#[tokio::test]
async fn an_error_keeps_its_code_message_and_data() {
    let (left, _right) = two_peers(Limits::NONE);
    let outcome = left.peer.call("fail", &json!({"status": 404}), None).await;
    let Err(CallError::Remote(fault)) = outcome else { panic!("{outcome:?}") };
    assert_eq!(json!(fault), json!({"code": 7, "message": "no such note", "data": {"status": 404}}));
}

#[tokio::test]
async fn a_reply_of_the_wrong_shape_fails_only_its_call() {
    let (end, mut bare) = peer_and_socket(Limits::NONE);
    let bystander = end.call("other", json!({}));
    let bystander_id = bare.receive().await["id"].clone();
    for mut reply in [json!({}), json!({"error": "oops"}), json!({"error": {}}), json!({"result": "text"})] {
        let params = json!({});
        let (outcome, ()) = tokio::join!(end.peer.ask::<u32>("count", &params), async {
            reply["id"] = bare.receive().await["id"].clone();
            bare.send(reply.clone()).await;
        });
        assert!(matches!(outcome, Err(CallError::Malformed(_))), "{reply}: {outcome:?}");
    }
    bare.send(json!({"id": bystander_id, "result": 1})).await;
    assert_eq!(bystander.await.unwrap().unwrap(), "1");
}

#[tokio::test]
async fn a_handler_that_panics_fails_its_call_and_frees_its_place() {
    let (left, _right) = two_peers(Limits { open_requests: 1, ..Limits::NONE });
    assert_eq!(remote_code(left.peer.call("panic", &json!({}), None).await), code::FAILED);
    assert_eq!(left.peer.call("echo", &json!({}), None).await.unwrap(), "{}");
}

#[tokio::test]
async fn notifications_arrive_in_order_and_before_a_later_request() {
    let (left, mut right) = two_peers(Limits::NONE);
    assert!(left.peer.notify("first", &json!({"n": 1})) && left.peer.notify("second", &json!({})));
    let _call = left.call("hold", json!({}));
    for expected in [r#"first {"n":1}"#, "second {}", "held"] {
        assert_eq!(right.event().await, expected);
    }
}

#[derive(Default)]
struct Reports(Mutex<Vec<Progress>>);

impl CallContext for Reports {
    fn request_id(&self) -> &str {
        "request-1"
    }

    fn progress(&self, progress: Progress) {
        self.0.lock().push(progress);
    }
}

#[tokio::test]
async fn progress_reaches_its_own_call_and_only_while_that_is_open() {
    let (left, mut right) = two_peers(Limits::NONE);
    let (reports, params) = (Arc::new(Reports::default()), json!({}));
    let steps = [Progress::new(1.0), Progress::new(2.0).of(4.0).message("half")];
    let (outcome, ()) = tokio::join!(left.peer.call("hold", &params, Some(reports.clone())), async {
        right.event().await;
        assert_eq!(left.peer.context_of(1).unwrap().request_id(), "request-1");
        steps.iter().for_each(|step| right.peer.report_progress(1, step));
        right.peer.report_progress(2, &Progress::new(9.0));
        right.gate.add_permits(1);
    });
    outcome.unwrap();
    right.peer.report_progress(1, &Progress::new(3.0));
    left.peer.call("echo", &params, None).await.unwrap();
    assert_eq!(*reports.0.lock(), steps);
    assert!(left.peer.context_of(1).is_none());
}

/// Notes how many lines each write to the socket carried.
struct Counting(OwnedWriteHalf, Arc<Mutex<Vec<usize>>>);

impl AsyncWrite for Counting {
    fn poll_write(mut self: Pin<&mut Self>, cx: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.0).poll_write(cx, bytes).map_ok(|count| {
            self.1.lock().push(bytes[..count].iter().filter(|byte| **byte == b'\n').count());
            count
        })
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.0).poll_flush(cx)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.0).poll_shutdown(cx)
    }
}

#[tokio::test]
async fn calls_that_are_ready_together_share_one_write() {
    let (ours, theirs) = UnixStream::pair().unwrap();
    let ((reader, writer), mut bare) = (ours.into_split(), Bare(BufReader::new(theirs)));
    let ((script, _events), writes) = (Script::new(Limits::NONE), Arc::default());
    let (peer, writer) = (script.peer.clone(), Counting(writer, Arc::clone(&writes)));
    tokio::spawn(async move { script.peer.run(reader, writer, &script).await });
    for _ in 0..20 {
        let peer = peer.clone();
        tokio::spawn(async move { peer.ask::<Value>("any", &json!({})).await });
    }
    for _ in 0..20 {
        bare.receive().await;
    }
    assert_eq!(*writes.lock(), [20]);
}
