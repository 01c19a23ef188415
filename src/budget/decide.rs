//! Whether an attempt fits, and how much output it may have.
//!
//! Used plus held never passes a ceiling by a reservation. Only a settlement above its reservation can
//! take it there.

use std::time::Duration;

use super::{Account, Limit, Limits, Rates, Spend, ToolAccess, Usage, Usd};
use crate::time::Timestamp;

/// One account that an attempt is charged to, with the limits in force there.
#[derive(Clone, Copy, Debug)]
pub struct Level<'a> {
    pub account: &'a Account,
    pub limits: Limits,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct ReserveRequest {
    /// Whether this is the call's first reservation.
    pub opens: bool,
    /// Whether the call still needs its iteration.
    pub iteration: bool,
    pub input: u64,
    /// The output cap wanted for each choice. Zero if nothing is generated.
    pub output: u64,
    pub choices: u64,
    pub rates: Rates,
    /// How often a workflow that has spent its failures may try again.
    pub cooldown: Duration,
    /// If the request ends in a loop that is to stop it, the calls that such a loop takes to form.
    pub loop_length: Option<u64>,
    /// Whether limits are only observed. A kill still holds.
    pub observes: bool,
}

impl ReserveRequest {
    /// The least that the same call could reserve.
    pub fn at_its_smallest(self) -> Self {
        Self { output: self.output.min(MINIMUM), ..self }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verdict {
    Admit(Reservation),
    /// It would fit, but for what other calls hold at this level.
    Wait {
        level: usize,
    },
    Deny(Denial),
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Reservation {
    pub hold: Spend,
    /// The most output that each choice may have, if a ceiling bounds it.
    pub output_cap: Option<u64>,
    /// The number of the iteration, counted from one in the workflow's own account.
    pub iteration: u64,
    pub tool_access: ToolAccess,
    /// Whether an earlier call was wound down.
    pub follows_wind_down: bool,
    /// The denial that there would have been, if limits were not only observed.
    pub waived: Option<Denial>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Denial {
    pub level: usize,
    pub limit: Limit,
    /// The ceiling and what counts against it, in the limit's unit.
    pub ceiling: u64,
    pub spent: u64,
    /// For a rate, how long until the call would fit.
    pub wait: Option<Duration>,
}

/// `chain` runs from the outermost account to the workflow's own.
pub fn decide(chain: &[Level<'_>], request: &ReserveRequest, now: Timestamp) -> Verdict {
    if let Some(level) = chain.iter().position(|level| level.account.killed) {
        return Verdict::Deny(Denial::new(level, Limit::Kill, 0, 0));
    }
    let (output_cap, waived) = match fit(chain, request, now) {
        Ok(output_cap) => (output_cap, None),
        Err(verdict) if !request.observes => return verdict,
        Err(Verdict::Deny(denial)) => (None, Some(denial)),
        Err(_) => (None, None),
    };

    let each = output_cap.filter(|_| !request.observes).unwrap_or(request.output);
    let output = each.saturating_mul(request.choices);
    let usage = Usage { fresh_input: request.input, output, ..Usage::default() };
    let next = |level: &Level<'_>| level.account.iterations().saturating_add(1);
    Verdict::Admit(Reservation {
        hold: Spend {
            iterations: request.iteration.into(),
            input_tokens: request.input,
            output_tokens: output,
            usd: request.rates.cost(&usage),
        },
        output_cap,
        iteration: chain.last().map_or(1, next),
        tool_access: chain
            .iter()
            .map(|it| it.limits.tool_access(next(it)))
            .max()
            .unwrap_or_default(),
        follows_wind_down: chain.last().is_some_and(|own| own.account.wound_down),
        waived,
    })
}

/// The output cap with which the attempt fits, or else the verdict.
fn fit(
    chain: &[Level<'_>],
    request: &ReserveRequest,
    now: Timestamp,
) -> Result<Option<u64>, Verdict> {
    let levels = || chain.iter().enumerate();
    let stop = levels().find_map(|(at, level)| level.stop(at, request, now));
    if let Some(denial) = stop.or_else(|| new_loop(chain, request)) {
        return Err(Verdict::Deny(denial));
    }

    let free = tightest(chain, request, |account| account.used.plus(account.held));
    let floor = request.output.min(FLOOR);
    let output_cap = match free {
        None | Some((Room::Unbounded, _)) => None,
        Some((Room::Output(free), _)) if free >= floor => {
            Some((free / 2).clamp(floor, request.output))
        }
        Some((room, denial)) => {
            // Use only grows, so if the call cannot fit with nothing held, waiting is pointless.
            let least = Room::Output(request.at_its_smallest().output);
            match (room, tightest(chain, request, |account| account.used)) {
                (_, Some((at_best, denial))) if at_best < least => {
                    return Err(Verdict::Deny(denial));
                }
                (Room::Output(rest), Some((at_best, _))) if at_best == room => Some(rest),
                _ => return Err(Verdict::Wait { level: denial.level }),
            }
        }
    };

    // Rates come last: a spent workflow must not be invited to try again.
    match levels()
        .filter(|_| request.opens)
        .find_map(|(at, level)| level.throttle(at, request, now))
    {
        Some(denial) => Err(Verdict::Deny(denial)),
        None => Ok(output_cap),
    }
}

/// After a grant the history still ends in the old loop, so the agent gets time to leave it.
fn new_loop(chain: &[Level<'_>], request: &ReserveRequest) -> Option<Denial> {
    let (length, own) = (request.loop_length.filter(|_| request.opens)?, chain.last()?.account);
    let is_cleared =
        own.loop_cleared_at.is_some_and(|at| own.iterations() < at.saturating_add(length));
    (!is_cleared).then(|| Denial::new(chain.len() - 1, Limit::Loop, 0, 0))
}

impl<'a> Level<'a> {
    /// `limits` are those of the envelope, before any grant.
    pub fn new(account: &'a Account, limits: &Limits) -> Self {
        Self { account, limits: limits.with_grant(account.granted) }
    }

    /// Why this account admits no new call, if it does not.
    fn stop(&self, level: usize, request: &ReserveRequest, now: Timestamp) -> Option<Denial> {
        let (Self { account, limits }, taken) = (self, self.account.iterations());
        if request.opens && account.looped {
            return Some(Denial::new(level, Limit::Loop, 0, 0));
        }
        if !request.iteration {
            return None;
        }
        if let Some(ceiling) = limits.max_iterations.filter(|max| taken >= *max) {
            return Some(Denial::new(level, Limit::Iterations, ceiling, taken));
        }
        let ceiling = limits.max_failures?;
        (account.has_spent_failures(limits) && now < account.next_trial)
            .then(|| Denial::new(level, Limit::Failures, ceiling, account.failures))
    }

    fn throttle(&self, level: usize, request: &ReserveRequest, now: Timestamp) -> Option<Denial> {
        let Self { account, limits } = self;
        let rates = [
            (Limit::Rpm, limits.rpm, account.requests, 1),
            (Limit::Tpm, limits.tpm, account.tokens, request.input),
        ];
        let denials = rates.into_iter().filter_map(|(limit, rate, limiter, amount)| {
            let wait = limiter.wait_for(amount, rate?, now)?;
            Some(Denial { wait: Some(wait), ..Denial::new(level, limit, rate?.get().into(), 0) })
        });
        denials.max_by_key(|denial| denial.wait)
    }
}

impl Denial {
    pub fn new(level: usize, limit: Limit, ceiling: u64, spent: u64) -> Self {
        Self { level, limit, ceiling, spent, wait: None }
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
    request: &ReserveRequest,
    taken: fn(&Account) -> Spend,
) -> Option<(Room, Denial)> {
    let input_cost =
        request.rates.cost(&Usage { fresh_input: request.input, ..Usage::default() }).nanos();
    let ceilings = chain.iter().enumerate().flat_map(|(level, Level { account, limits })| {
        let taken = taken(account);
        [
            (Limit::Tokens, limits.max_tokens, taken.tokens(), request.input),
            (Limit::InputTokens, limits.max_input_tokens, taken.input_tokens, request.input),
            (Limit::OutputTokens, limits.max_output_tokens, taken.output_tokens, 0),
            (Limit::Usd, limits.max_usd.map(Usd::nanos), taken.usd.nanos(), input_cost),
        ]
        .into_iter()
        .filter_map(move |(limit, ceiling, spent, input)| {
            Some((Denial::new(level, limit, ceiling?, spent), input))
        })
    });
    let rooms = ceilings.map(|(denial, input)| {
        let left = denial.ceiling.saturating_sub(denial.spent).checked_sub(input);
        let per_choice = |tokens: u64| Room::Output(tokens / request.choices.max(1));
        let room = match (left, denial.limit) {
            (None, _) => Room::None,
            (Some(_), Limit::InputTokens) => Room::Unbounded,
            (Some(left), Limit::Usd) => per_choice(request.rates.output_for(Usd::from_nanos(left))),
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
        let request =
            ReserveRequest { input: 100, output: want, choices: 1, ..ReserveRequest::default() };
        decide(&[Level::new(&account, &limits)], &request, Timestamp::default())
    }

    fn cap(used: u64, held: u64, want: u64) -> Option<u64> {
        match verdict(used, held, want) {
            Verdict::Admit(reservation) => reservation.output_cap,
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
        let denial = Denial::new(0, Limit::Tokens, 10_100, 9_985);
        assert_eq!(verdict(9_985, 0, 4_000), Verdict::Deny(denial));
        assert_eq!(verdict(9_985, 50, 4_000), Verdict::Deny(denial));
    }
}
