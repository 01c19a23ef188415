use std::time::{Duration, Instant};

use proptest::collection::vec;
use proptest::prelude::{Just, Strategy, any};
use proptest::sample::{Index, select};
use proptest::{prop_oneof, proptest};

use crate::resilience::breaker::{Breaker, Outcome, Policy, State};

#[derive(Clone, Debug)]
enum Step {
    Admit,
    Confirm(Index),
    Finish(Index, Outcome),
    Wait(u64),
}

fn step() -> impl Strategy<Value = Step> {
    let outcome =
        select(vec![Outcome::Failure, Outcome::Failure, Outcome::Success, Outcome::Neutral]);
    prop_oneof![
        4 => Just(Step::Admit),
        1 => any::<Index>().prop_map(Step::Confirm),
        4 => (any::<Index>(), outcome).prop_map(|(which, outcome)| Step::Finish(which, outcome)),
        2 => (0..8u64).prop_map(Step::Wait),
    ]
}

proptest! {
    #![proptest_config(super::config(500))]

    /// The model keeps every failure's time and numbers the states itself.
    #[test]
    fn the_breaker_follows_a_simple_model(steps in vec(step(), 0..200)) {
        let (window, cooldown) = (Duration::from_secs(10), Duration::from_secs(5));
        let policy = Policy { failures: 3, min_calls: u32::MAX, window, cooldown, probe_every: cooldown, ..Policy::default() };
        let (mut breaker, mut now) = (Breaker::default(), Instant::now());
        let (mut expected, mut era, mut run, mut open) = (State::Closed, 0, Vec::new(), Vec::new());

        for step in steps {
            let before = expected;
            match step {
                Step::Wait(seconds) => now += Duration::from_secs(seconds),
                Step::Admit => {
                    let admission = breaker.admit(&policy, false, now);
                    let is_probe = expected == State::HalfOpen { probing: false };
                    assert_eq!(admission.is_some(), is_probe || expected == State::Closed);
                    if is_probe {
                        expected = State::HalfOpen { probing: true };
                    }
                    open.extend(admission.map(|admission| (admission, era + u32::from(is_probe))));
                }
                Step::Confirm(which) if !open.is_empty() => {
                    let (admission, issued) = which.get_mut(&mut open);
                    breaker.confirm(admission, now);
                    if *issued == era && expected != State::Closed {
                        (expected, *issued) = (State::Closed, era + 1);
                    }
                }
                Step::Finish(which, outcome) if !open.is_empty() => {
                    let (admission, issued) = open.swap_remove(which.index(open.len()));
                    breaker.record(admission, outcome, &policy, now);
                    match (expected, outcome) {
                        _ if issued != era => {}
                        (State::Closed, Outcome::Neutral) => {}
                        (State::Closed, Outcome::Success) => run.clear(),
                        (State::Closed, Outcome::Failure) => {
                            run.push(now);
                            if run.iter().filter(|at| now - **at <= window).count() >= 3 {
                                expected = State::Open { since: now };
                            }
                        }
                        (_, Outcome::Success) => expected = State::Closed,
                        (_, Outcome::Failure) => expected = State::Open { since: now },
                        (_, Outcome::Neutral) => expected = State::HalfOpen { probing: false },
                    }
                }
                _ => {}
            }
            if matches!(expected, State::Open { since } if now - since >= cooldown) {
                expected = State::HalfOpen { probing: false };
            }
            if expected != before {
                era += 1;
                run.clear();
            }
            assert_eq!(breaker.state(&policy, now), expected);
        }
    }
}
