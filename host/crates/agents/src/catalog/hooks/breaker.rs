//! Tells when a hook hangs, so that calls stop waiting for it.

/// One late answer may be a slow call, and not a hung hook.
const LATE_IN_A_ROW: u32 = 2;

#[derive(Default)]
pub(super) struct Breaker {
    late_in_a_row: u32,
    is_probed: bool,
}

#[derive(Debug, PartialEq, Eq)]
pub(super) enum Passage {
    Call,
    Skip,
    /// Call it, and wait only briefly.
    Probe,
}

impl Breaker {
    pub fn pass(&mut self) -> Passage {
        if self.late_in_a_row < LATE_IN_A_ROW {
            Passage::Call
        } else if std::mem::replace(&mut self.is_probed, true) {
            Passage::Skip
        } else {
            Passage::Probe
        }
    }

    pub fn note(&mut self, is_late: bool) {
        self.late_in_a_row = if is_late { self.late_in_a_row.saturating_add(1) } else { 0 };
        self.is_probed = false;
    }
}

#[cfg(test)]
mod tests {
    use super::{Passage::*, *};

    #[test]
    fn a_hook_is_skipped_from_its_second_late_answer_until_a_probe_is_answered() {
        let mut breaker = Breaker::default();
        let passages = [true, false, true, true, true, false].map(|is_late| {
            breaker.note(is_late);
            [breaker.pass(), breaker.pass()]
        });
        assert_eq!(
            passages,
            [[Call, Call], [Call, Call], [Call, Call], [Probe, Skip], [Probe, Skip], [Call, Call]]
        );
    }
}
