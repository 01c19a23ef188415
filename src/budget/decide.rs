//! Whether an attempt fits, and how much output it may have.
//!
//! Used plus held never passes a ceiling by a grant. Only a settlement above its reservation can
//! take it there.

use std::time::Duration;

use super::{Account, Limits, Rates, Spend, Usd};
use crate::api::Usage;
use crate::clock::Timestamp;

/// One account that an attempt is charged to, with the limits that its envelope sets there.
#[derive(Clone, Copy, Debug)]
pub struct Level<'a> {
    pub account: &'a Account,
    pub limits: &'a Limits,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Ask {
    /// Whether the call still needs its iteration.
    pub iteration: bool,
    pub input: u64,
    /// The output cap wanted for each choice. Zero if nothing is generated.
    pub output: u64,
    pub choices: u64,
    pub rates: Rates,
    /// How often a workflow that has spent its failures may try again.
    pub cooldown: Duration,
}

impl Ask {
    /// The least that the same call could be granted.
    pub fn at_its_smallest(self) -> Self {
        Self { output: self.output.min(MINIMUM), ..self }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verdict {
    Grant(Grant),
    /// It would fit, but for what other calls hold at this level.
    Wait {
        level: usize,
    },
    Deny(Denial),
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Grant {
    pub hold: Spend,
    /// The most output that each choice may have, if a ceiling bounds it.
    pub output_cap: Option<u64>,
    /// The number of the iteration, counted from one in the workflow's own account.
    pub iteration: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Denial {
    pub level: usize,
    pub limit: Limit,
    /// The ceiling and what counts against it, in the limit's unit.
    pub ceiling: u64,
    pub spent: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Limit {
    Iterations,
    Failures,
    Tokens,
    InputTokens,
    OutputTokens,
    Usd,
}

/// `chain` runs from the outermost account to the workflow's own.
pub fn decide(chain: &[Level<'_>], ask: &Ask, now: Timestamp) -> Verdict {
    if ask.iteration
        && let Some(denial) = chain.iter().enumerate().find_map(|(at, l)| l.stop(at, now))
    {
        return Verdict::Deny(denial);
    }

    let free = tightest(chain, ask, |account| account.used.plus(account.held));
    let floor = ask.output.min(FLOOR);
    let output_cap = match free {
        None | Some((Room::Unbounded, _)) => None,
        Some((Room::Output(free), _)) if free >= floor => Some((free / 2).clamp(floor, ask.output)),
        Some((room, denial)) => {
            // Use only grows, so if the call cannot fit with nothing held, waiting is pointless.
            let least = Room::Output(ask.at_its_smallest().output);
            match (room, tightest(chain, ask, |account| account.used)) {
                (_, Some((at_best, denial))) if at_best < least => return Verdict::Deny(denial),
                (Room::Output(rest), Some((at_best, _))) if at_best == room => Some(rest),
                _ => return Verdict::Wait { level: denial.level },
            }
        }
    };

    let output = output_cap.unwrap_or(ask.output).saturating_mul(ask.choices);
    let usage = Usage { fresh_input: ask.input, output, ..Usage::default() };
    let own = chain.last().map_or(0, |own| own.iterations());
    Verdict::Grant(Grant {
        hold: Spend {
            iterations: ask.iteration.into(),
            input_tokens: ask.input,
            output_tokens: output,
            usd: ask.rates.cost(&usage),
        },
        output_cap,
        iteration: own.saturating_add(1),
    })
}

impl Level<'_> {
    fn iterations(&self) -> u64 {
        self.account.used.iterations.saturating_add(self.account.held.iterations)
    }

    /// Why this account admits no new call, if it does not.
    fn stop(&self, level: usize, now: Timestamp) -> Option<Denial> {
        let Self { account, limits } = self;
        if let Some(ceiling) = limits.max_iterations.filter(|max| self.iterations() >= *max) {
            return Some(Denial {
                level,
                limit: Limit::Iterations,
                ceiling,
                spent: self.iterations(),
            });
        }
        let ceiling = limits.max_failures?;
        (account.has_spent_failures(limits) && now < account.next_trial).then_some(Denial {
            level,
            limit: Limit::Failures,
            ceiling,
            spent: account.failures,
        })
    }
}

/// What a ceiling leaves for an attempt, from least to most.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Room {
    /// Not even the input fits.
    None,
    /// Output tokens for each choice.
    Output(u64),
    Unbounded,
}

/// The ceiling that leaves the least room, when `taken` counts against each account.
fn tightest(
    chain: &[Level<'_>],
    ask: &Ask,
    taken: fn(&Account) -> Spend,
) -> Option<(Room, Denial)> {
    let input_cost = ask.rates.cost(&Usage { fresh_input: ask.input, ..Usage::default() }).nanos();
    let ceilings = chain.iter().enumerate().flat_map(|(level, Level { account, limits })| {
        let taken = taken(account);
        [
            (Limit::Tokens, limits.max_tokens, taken.tokens(), ask.input),
            (Limit::InputTokens, limits.max_input_tokens, taken.input_tokens, ask.input),
            (Limit::OutputTokens, limits.max_output_tokens, taken.output_tokens, 0),
            (Limit::Usd, limits.max_usd.map(Usd::nanos), taken.usd.nanos(), input_cost),
        ]
        .into_iter()
        .filter_map(move |(limit, ceiling, spent, input)| {
            Some((Denial { level, limit, ceiling: ceiling?, spent }, input))
        })
    });
    let rooms = ceilings.map(|(denial, input)| {
        let left = denial.ceiling.saturating_sub(denial.spent).checked_sub(input);
        let per_choice = |tokens: u64| Room::Output(tokens / ask.choices.max(1));
        let room = match (left, denial.limit) {
            (None, _) => Room::None,
            (Some(_), Limit::InputTokens) => Room::Unbounded,
            (Some(left), Limit::Usd) => per_choice(ask.rates.output_for(Usd::from_nanos(left))),
            (Some(left), _) => per_choice(left),
        };
        (room, denial)
    });
    rooms.min_by_key(|(room, _)| *room)
}

/// A call waits for this much output rather than be cut shorter while budget is merely held.
const FLOOR: u64 = 2048;
/// The Responses API accepts no smaller cap, and no smaller answer is of use.
const MINIMUM: u64 = 16;

#[cfg(test)]
mod tests {
    use super::*;

    fn verdict(used: u64, held: u64, want: u64) -> Verdict {
        let spend = |output_tokens| Spend { output_tokens, ..Spend::default() };
        let account = Account { used: spend(used), held: spend(held), ..Account::default() };
        let limits = Limits { max_tokens: Some(10_100), ..Limits::default() };
        let ask = Ask { input: 100, output: want, choices: 1, ..Ask::default() };
        decide(&[Level { account: &account, limits: &limits }], &ask, Timestamp::default())
    }

    fn cap(used: u64, held: u64, want: u64) -> Option<u64> {
        match verdict(used, held, want) {
            Verdict::Grant(grant) => grant.output_cap,
            other => panic!("not granted: {other:?}"),
        }
    }

    #[test]
    fn a_call_gets_half_of_what_is_free_but_no_less_than_the_floor() {
        assert_eq!(cap(0, 0, 300), Some(300));
        assert_eq!(cap(0, 0, 128_000), Some(5_000));
        assert_eq!(cap(0, 7_000, 128_000), Some(2_048));
    }

    #[test]
    fn below_the_floor_it_waits_for_holders_and_then_takes_the_rest() {
        assert_eq!(verdict(0, 9_000, 4_000), Verdict::Wait { level: 0 });
        assert_eq!(cap(9_000, 0, 4_000), Some(1_000));
        assert_eq!(cap(9_984, 0, 4_000), Some(16));
    }

    #[test]
    fn it_is_denied_once_no_release_could_help() {
        let denial = Denial { level: 0, limit: Limit::Tokens, ceiling: 10_100, spent: 9_985 };
        assert_eq!(verdict(9_985, 0, 4_000), Verdict::Deny(denial));
        assert_eq!(verdict(9_985, 50, 4_000), Verdict::Deny(denial));
    }
}
