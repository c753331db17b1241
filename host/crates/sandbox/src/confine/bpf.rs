//! Compiles seccomp rules into a BPF program that finds a call's rules by binary search.
//!
//! The kernel runs a new filter once for every call number, to learn which are always allowed. With a list that is
//! searched from its start, as `seccompiler` writes it, that takes a tenth of a mod's start.

use std::collections::{BTreeMap, HashMap};

use nix::libc::{
    BPF_ABS, BPF_ALU, BPF_AND, BPF_JA, BPF_JEQ, BPF_JGE, BPF_JMP, BPF_LD, BPF_RET, BPF_W, ENOSYS,
    SECCOMP_RET_ALLOW, SECCOMP_RET_ERRNO, SECCOMP_RET_KILL_PROCESS, c_int, c_long, sock_filter,
};

/// The kernel's `AUDIT_ARCH_*` for this build. All are little-endian.
pub(super) const ARCHITECTURE: Option<u32> = if cfg!(target_arch = "x86_64") {
    Some(0xC000_003E)
} else if cfg!(all(target_arch = "aarch64", target_endian = "little")) {
    Some(0xC000_00B7)
} else if cfg!(target_arch = "riscv64") {
    Some(0xC000_00F3)
} else {
    None
};
/// On x86-64, each call has a second number with this bit set, which a list of numbers would miss.
const X32_BIT: u32 = 0x4000_0000;
// Offsets in the kernel's `seccomp_data`.
const NUMBER_AT: u32 = 0;
const ARCHITECTURE_AT: u32 = 4;
const ARGUMENTS_AT: u32 = 16;
/// So few calls are compared one by one, which makes the program shorter.
const GROUP: usize = 6;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum Test {
    Eq,
    Ne,
    Ge,
    Lt,
    MaskedEq(c_int),
}

/// An argument's position, and what its low 32 bits are compared with.
pub(super) type Condition = (u8, Test, c_int);
/// For each call, the cases in which it is matched; with none, it always is. A case is conditions that all hold.
pub(super) type Cases = BTreeMap<c_long, Vec<Vec<Condition>>>;

/// Each filter has its `SECCOMP_RET_*` action. The first that matches a call decides, and any other call is allowed.
pub(super) fn compile(filters: &[(Cases, u32)]) -> Vec<sock_filter> {
    let mut program = Program::default();
    let allow = program.returns(SECCOMP_RET_ALLOW);
    let mut starts = BTreeMap::new();
    for (calls, action) in filters.iter().rev() {
        let matched = program.returns(*action);
        for (&call, cases) in calls {
            let start = starts.entry(call as u32).or_insert(allow);
            *start = if cases.is_empty() { matched } else { program.any(cases, matched, *start) };
        }
    }
    let search = program.search(&Vec::from_iter(starts), allow);
    let absent = program.returns(SECCOMP_RET_ERRNO | ENOSYS.cast_unsigned());
    program.branch(BPF_JGE, X32_BIT, absent, search);
    let native = program.load(NUMBER_AT);
    let foreign = program.returns(SECCOMP_RET_KILL_PROCESS);
    program.branch(BPF_JEQ, ARCHITECTURE.unwrap_or_default(), native, foreign);
    program.load(ARCHITECTURE_AT);
    program.steps.reverse();
    program.steps
}

/// A step's distance from the program's end.
type Label = usize;

/// It is written from its end, since BPF jumps only forwards.
#[derive(Default)]
struct Program {
    steps: Vec<sock_filter>,
    /// Many calls have the same conditions, and share their steps.
    checks: HashMap<(Condition, Label, Label), Label>,
}

impl Program {
    fn search(&mut self, starts: &[(u32, Label)], unlisted: Label) -> Label {
        if starts.len() <= GROUP {
            return starts
                .iter()
                .fold(unlisted, |next, &(call, start)| self.branch(BPF_JEQ, call, start, next));
        }
        let (lower, upper) = starts.split_at(starts.len() / 2);
        let in_upper = self.search(upper, unlisted);
        let in_lower = self.search(lower, unlisted);
        self.branch(BPF_JGE, upper[0].0, in_upper, in_lower)
    }

    fn any(&mut self, cases: &[Vec<Condition>], matched: Label, otherwise: Label) -> Label {
        cases.iter().rfold(otherwise, |next_case, case| {
            case.iter().rfold(matched, |next, &condition| self.check(condition, next, next_case))
        })
    }

    fn check(&mut self, condition: Condition, holds: Label, fails: Label) -> Label {
        if let Some(&known) = self.checks.get(&(condition, holds, fails)) {
            return known;
        }
        let (position, test, value) = condition;
        let (comparison, if_true, if_false) = match test {
            Test::Eq | Test::MaskedEq(_) => (BPF_JEQ, holds, fails),
            Test::Ne => (BPF_JEQ, fails, holds),
            Test::Ge => (BPF_JGE, holds, fails),
            Test::Lt => (BPF_JGE, fails, holds),
        };
        self.branch(comparison, value.cast_unsigned(), if_true, if_false);
        if let Test::MaskedEq(mask) = test {
            self.push(BPF_ALU | BPF_AND, mask.cast_unsigned(), [0, 0]);
        }
        let start = self.load(ARGUMENTS_AT + 8 * u32::from(position));
        self.checks.insert((condition, holds, fails), start);
        start
    }

    fn branch(&mut self, comparison: u32, value: u32, if_true: Label, if_false: Label) -> Label {
        let targets = [if_true, if_false].map(|target| self.within_reach(target));
        self.push(BPF_JMP | comparison, value, targets.map(|target| self.distance_to(target) as u8))
    }

    /// A branch skips 255 steps at most, so it reaches a farther one through a jump. Its other target may add one too.
    fn within_reach(&mut self, target: Label) -> Label {
        match self.distance_to(target) {
            ..255 => target,
            distance => self.push(BPF_JMP | BPF_JA, distance as u32, [0, 0]),
        }
    }

    fn distance_to(&self, target: Label) -> usize {
        self.steps.len() - target
    }

    fn load(&mut self, offset: u32) -> Label {
        self.push(BPF_LD | BPF_W | BPF_ABS, offset, [0, 0])
    }

    fn returns(&mut self, action: u32) -> Label {
        self.push(BPF_RET, action, [0, 0])
    }

    fn push(&mut self, code: u32, k: u32, [jt, jf]: [u8; 2]) -> Label {
        self.steps.push(sock_filter { code: code as u16, jt, jf, k });
        self.steps.len()
    }
}

#[cfg(test)]
mod tests {
    use proptest::{collection, prelude::*, test_runner::RngSeed};

    use super::*;

    /// Runs a program as the kernel does.
    fn run(program: &[sock_filter], architecture: u32, call: u32, arguments: [u32; 3]) -> u32 {
        let (mut next, mut value) = (0, 0);
        loop {
            let sock_filter { code, jt, jf, k } = program[next];
            next += 1;
            match u32::from(code) {
                BPF_RET => return k,
                code if code == BPF_ALU | BPF_AND => value &= k,
                code if code == BPF_JMP | BPF_JA => next += k as usize,
                code if code == BPF_JMP | BPF_JEQ => next += usize::from(if value == k { jt } else { jf }),
                code if code == BPF_JMP | BPF_JGE => next += usize::from(if value >= k { jt } else { jf }),
                _ if k == NUMBER_AT => value = call,
                _ if k == ARCHITECTURE_AT => value = architecture,
                _ => value = arguments[(k - ARGUMENTS_AT) as usize / 8],
            }
        }
    }

    fn expected(filters: &[(Cases, u32)], call: u32, arguments: [u32; 3]) -> u32 {
        let holds = |&(position, test, value): &Condition| {
            let (argument, value) = (arguments[usize::from(position)], value.cast_unsigned());
            match test {
                Test::Eq => argument == value,
                Test::Ne => argument != value,
                Test::Ge => argument >= value,
                Test::Lt => argument < value,
                Test::MaskedEq(mask) => argument & mask.cast_unsigned() == value,
            }
        };
        let matches =
            |cases: &Vec<Vec<_>>| cases.is_empty() || cases.iter().any(|case| case.iter().all(holds));
        let first = filters.iter().find(|(calls, _)| calls.get(&call.into()).is_some_and(matches));
        first.map_or(SECCOMP_RET_ALLOW, |(_, action)| *action)
    }

    fn filters() -> impl Strategy<Value = Vec<(Cases, u32)>> {
        let test = prop::sample::select(vec![Test::Eq, Test::Ne, Test::Ge, Test::Lt, Test::MaskedEq(2)]);
        let cases = collection::vec(collection::vec((0..3_u8, test, -1..4), 1..3), 0..3);
        // Long enough for jumps of more than 255 steps.
        collection::vec((collection::btree_map(0..200 as c_long, cases, 0..80), 1..9_u32), 0..5)
    }

    proptest! {
        #![proptest_config(ProptestConfig { cases: 64, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

        #[test]
        fn the_program_decides_as_the_rules_do(filters in filters(), tries in collection::vec([0..4_u32, 0..4, 0..4], 8)) {
            let program = compile(&filters);
            for (call, &arguments) in (0..=200).flat_map(|call| tries.iter().map(move |arguments| (call, arguments))) {
                prop_assert_eq!(run(&program, ARCHITECTURE.unwrap(), call, arguments), expected(&filters, call, arguments));
            }
        }
    }

    #[test]
    fn a_call_by_another_numbering_is_refused() {
        let program = compile(&[]);
        assert_eq!(run(&program, 0x4000_0003, 1, [0; 3]), SECCOMP_RET_KILL_PROCESS);
        assert_eq!(
            run(&program, ARCHITECTURE.unwrap(), X32_BIT | 1, [0; 3]),
            SECCOMP_RET_ERRNO | ENOSYS as u32
        );
    }
}
