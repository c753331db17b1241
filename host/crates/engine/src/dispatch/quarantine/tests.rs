use std::net::Ipv4Addr;

use modhost_protocol::CallerKind;

use super::{SuspectKind::*, *};

const CALL: &str = "POST /x";

fn agent(name: &str) -> CallerKey {
    CallerKey::Named(CallerKind::Agent, name.into())
}

fn stranger(number: u8) -> CallerKey {
    CallerKey::Stranger(Some(Ipv4Addr::new(192, 0, 2, number).into()))
}

struct Case(Quarantine, Instant);

impl Case {
    fn new() -> Self {
        Self(Quarantine::default(), Instant::now())
    }

    fn crash(&mut self, callers: &[&CallerKey], may_be_from_outside: bool) -> Option<(Scope, u64)> {
        self.lose(&Vec::from_iter(callers.iter().map(|caller| (*caller, Ended))), may_be_from_outside)
    }

    /// The youngest call comes first. Returns what is closed, and for how many seconds.
    fn lose(
        &mut self,
        calls: &[(&CallerKey, SuspectKind)],
        may_be_from_outside: bool,
    ) -> Option<(Scope, u64)> {
        let suspect = |(age, &(caller, kind)): (u64, &(&CallerKey, _))| Suspect {
            call: CALL.into(),
            caller: caller.clone(),
            age: Duration::from_millis(age),
            kind,
        };
        let suspects = Vec::from_iter((0..).zip(calls).map(suspect));
        let closure = self.0.crashed(&suspects, may_be_from_outside, self.1).closure?;
        Some((closure.scope, (closure.until - self.1).as_secs()))
    }

    fn answer(&mut self, caller: &CallerKey, times: u32) {
        (0..times).for_each(|_| self.0.answered(CALL, caller, false));
    }

    fn is_closed(&self, caller: &CallerKey) -> bool {
        self.0.closed_until(CALL, caller, self.1).is_some()
    }
}

#[test]
fn the_third_crash_closes_the_call_to_its_caller_and_each_further_one_for_longer() {
    let (mut case, one) = (Case::new(), agent("one"));
    let own = |seconds| Some((Scope::One(one.clone()), seconds));
    assert_eq!([(); 3].map(|()| case.crash(&[&one], false)), [None, None, own(30)]);
    assert!(case.is_closed(&one) && !case.is_closed(&agent("other")));
    assert_eq!(case.0.closed_until("POST /y", &one, case.1), None);
    case.1 += FIRST_TERM;
    assert!(!case.is_closed(&one));
    assert_eq!(case.crash(&[&one], false), own(60));
    case.1 += 2 * FIRST_TERM + FORGOTTEN_AFTER;
    assert_eq!(case.crash(&[&one], false), None);
}

#[test]
fn a_caller_that_is_answered_between_the_crashes_is_not_blamed() {
    let (mut case, busy, fatal) = (Case::new(), agent("busy"), agent("fatal"));
    let closed = [(); 4].map(|()| {
        case.answer(&busy, 1);
        case.crash(&[&busy, &fatal], false)
    });
    assert_eq!(closed, [None, None, None, Some((Scope::One(fatal), 30))]);
    assert!(!case.is_closed(&busy));
}

#[test]
fn answers_clear_a_caller_but_a_stranger_only_of_kills_from_outside() {
    let table = [
        (agent("a"), ANSWERS_TO_CLEAR, false, false),
        (agent("a"), ANSWERS_TO_CLEAR - 1, false, true),
        (agent("a"), 1, true, false),
        (agent("a"), 0, true, true),
        (stranger(1), 1000, false, true),
        (stranger(1), 1, true, false),
    ];
    for (row, (caller, answers, is_doubtful, is_closed)) in table.into_iter().enumerate() {
        let mut case = Case::new();
        for _ in 0..STRIKES_FOR_ONE {
            case.answer(&caller, answers);
            case.crash(&[&caller], is_doubtful);
        }
        assert_eq!(case.is_closed(&caller), is_closed, "row {row}");
    }
}

#[test]
fn many_callers_close_a_call_to_the_narrowest_group_that_holds_them() {
    let last_of = |callers: [CallerKey; 5], answered: u32| {
        let mut case = Case::new();
        let closed = callers.map(|caller| {
            case.answer(&agent("healthy"), answered);
            case.crash(&[&caller], false)
        });
        closed[4].clone().map(|(scope, _)| scope)
    };
    let agents = || ["a", "b", "c", "d", "e"].map(agent);
    assert_eq!(last_of([1, 2, 3, 4, 5].map(stranger), 0), Some(Scope::Strangers));
    assert_eq!(last_of(agents(), 0), Some(Scope::Everyone));
    assert_eq!(last_of(agents(), 1), None);
}

#[test]
fn harmless_calls_do_not_hide_a_burst_of_fatal_ones_and_a_bystander_is_let_in_again() {
    let (mut case, slow, fatal) = (Case::new(), agent("slow"), agent("fatal"));
    let mut crashes = 0;
    while !case.is_closed(&fatal) && crashes < 100 {
        case.answer(&fatal, ANSWERS_TO_CLEAR);
        let lost = if case.is_closed(&slow) { &[&fatal][..] } else { &[&fatal, &slow] };
        case.crash(lost, false);
        crashes += 1;
    }
    assert_eq!((crashes, case.is_closed(&slow)), (STRIKES_FOR_ONE + CRASHES_IN_BURST, false));
}

#[test]
fn a_write_is_not_left_with_the_blame_for_a_read_or_a_job() {
    let (mut case, writer, reader) = (Case::new(), stranger(1), stranger(2));
    let closed = [(); 2].map(|()| {
        case.lose(&[(&reader, FirstRead), (&writer, Ended)], false);
        case.lose(&[(&writer, Ended)], false);
        case.lose(&[(&reader, LastRead)], false)
    });
    assert_eq!(closed, [None, Some((Scope::One(reader), 30))]);
    for _ in 0..CRASHES_IN_BURST {
        assert_eq!(case.lose(&[(&CallerKey::Operator, OfHost), (&writer, Ended)], false), None);
        case.answer(&writer, 1);
    }
}

#[test]
fn a_read_is_closed_to_a_caller_who_never_stays_for_its_redelivery() {
    for stays in [true, false] {
        let (mut case, reader) = (Case::new(), stranger(1));
        for _ in 0..STRIKES_FOR_ONE {
            case.lose(&[(&reader, FirstRead)], false);
            case.0.answered(CALL, &reader, stays);
        }
        assert_eq!(case.is_closed(&reader), !stays);
    }
}
