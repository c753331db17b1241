use std::{
    sync::{
        Mutex,
        atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst},
    },
    thread,
};

use super::{Api, until};

const CLIENTS: usize = 6;

/// Repeats a request on several connections from before `events` until after it, and fails if any request does.
pub fn under_load<T>(api: &Api, method: &str, path: &str, events: impl FnOnce() -> T) -> T {
    let request = |_| {
        let reply = api.send(method, &format!("/api/mods/{path}"), &[], b"");
        (reply.status != 200).then(|| reply.text())
    };
    under_load_of(request, events)
}

/// The same, for any request. It is given a number, and returns what was wrong with its answer.
pub fn under_load_of<T>(request: impl Fn(usize) -> Option<String> + Sync, events: impl FnOnce() -> T) -> T {
    struct StopOnDrop<'a>(&'a AtomicBool);

    impl Drop for StopOnDrop<'_> {
        fn drop(&mut self) {
            self.0.store(true, SeqCst);
        }
    }

    let (stop, sent, failures) = (AtomicBool::new(false), AtomicUsize::new(0), Mutex::new(Vec::new()));
    let repeat = || {
        while !stop.load(SeqCst) {
            let failure = request(sent.load(SeqCst));
            failures.lock().unwrap().extend(failure);
            sent.fetch_add(1, SeqCst);
        }
    };
    let flow = || {
        let enough = sent.load(SeqCst) + 2 * CLIENTS;
        until("requests flow", || sent.load(SeqCst) >= enough);
    };
    let outcome = thread::scope(|scope| {
        let _stop = StopOnDrop(&stop);
        (0..CLIENTS).for_each(|_| _ = scope.spawn(repeat));
        flow();
        let outcome = events();
        flow();
        outcome
    });
    let failures = failures.into_inner().unwrap();
    assert!(failures.is_empty(), "{} of {sent:?} requests failed, first: {}", failures.len(), failures[0]);
    outcome
}
