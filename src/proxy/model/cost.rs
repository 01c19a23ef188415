//! What an attempt that has ended costs, from what its reply reported.
//!
//! A cost that the provider reports is believed. Otherwise everything on the bill is priced, and a
//! part whose price is not known is charged a high one and marks the cost as an estimate.

use std::sync::Arc;

use crate::budget::{Price, Rates, Terms, UnpricedOption, Usage, Usd};
use crate::dialect::extras::{Advisor, Extras, ProviderTool, SecondModel};
use crate::dialect::model_id::{is_same_model, plain_name};
use crate::dialect::premium::Premium;
use crate::dialect::{Bill, ReportedCost};
use crate::time::Timestamp;

/// The prices at an attempt's upstream.
#[derive(Clone, Copy)]
pub(super) struct Pricing<'a> {
    /// The model that was asked for, and its price.
    pub model: &'a str,
    pub price: Option<&'a Price>,
    /// Finds the price of any other model.
    pub find: &'a dyn Fn(&str) -> Option<Arc<Price>>,
}

/// What a request asked for, as far as that decides its cost.
#[derive(Debug, Default)]
pub(super) struct Requested {
    premium: Premium,
    /// Whether it lets the provider answer with another model.
    allows_other_models: bool,
    advisor: Option<Advisor>,
}

#[derive(Debug, Default)]
pub(super) struct Cost {
    /// `None` if the provider reported no cost and the model has no price.
    pub total: Option<Usd>,
    /// The tokens of the model that answered.
    pub own_usage: Usage,
    /// The part of `total` that is not for those tokens.
    pub beyond_tokens: Usd,
    /// The part of `total` that is for second models, and their names if they are fit to record.
    pub second_models_usd: Usd,
    pub second_models: Vec<String>,
    /// Whether some of it had no known price, or was not reported.
    pub is_estimated: bool,
}

/// Prices `usage`, which is all of an attempt's tokens, at the rates in force at `sent_at`.
/// `is_final` says whether the provider's last report covers them. `units_usd` is for any images,
/// characters or seconds that are billed as such.
pub(super) fn cost(
    (usage, is_final): (Usage, bool),
    units_usd: Usd,
    bill: &Bill,
    requested: &Requested,
    pricing: Pricing<'_>,
    sent_at: Timestamp,
) -> Cost {
    let own_usage = bill.second_models.iter().fold(usage, |rest, (_, part)| rest.minus(*part));
    let mut cost = Cost { own_usage, ..Cost::default() };
    let terms = requested.terms(bill, sent_at);

    // A reply's name for its model is otherwise an alias, such as that of a deployment.
    let may_differ = bill.is_fallback
        || requested.allows_other_models
        || pricing.price.is_none()
        || is_router(pricing.model);
    let chosen = bill.model.as_deref().filter(|it| may_differ && !is_same(it, pricing.model));
    let chosen_price = match chosen {
        Some(name) => (pricing.find)(name),
        None => pricing.of_costlier_model(bill, &own_usage, terms),
    };
    let mut own_cost = Usd::default();
    if let Some(price) = chosen_price.as_deref().or(pricing.price) {
        own_cost = match chosen.is_some() && chosen_price.is_none() && !is_router(pricing.model) {
            true => cost.of_unpriced_model(price, &own_usage, terms),
            false => cost.of_steps(price, &own_usage, &bill.steps_of(None), terms),
        };
        if own_usage == Usage::default() && units_usd > Usd::default() {
            own_cost = price.per_request;
        }
        own_cost = own_cost.plus(units_usd);
        cost.add_second_models(bill, requested, pricing, price, terms);
        let fees = cost.of_tools(bill, pricing.model, price);
        cost.total = Some(own_cost.plus(cost.second_models_usd).plus(fees));
    }

    let listed = cost.total.unwrap_or_default();
    match bill.cost {
        Some(ReportedCost::Total(usd)) if is_final => {
            (cost.total, cost.is_estimated) = (Some(usd), false);
        }
        Some(ReportedCost::Total(usd) | ReportedCost::AtLeast(usd)) => {
            (cost.total, cost.is_estimated) = (Some(usd.max(listed)), true);
        }
        Some(ReportedCost::Surcharge(usd)) => {
            cost.is_estimated |= cost.total.is_none();
            cost.total = Some(usd.plus(listed));
        }
        None => {}
    }
    // Without a price there is nothing to divide a reported cost by.
    if let Some(total) = cost.total.filter(|_| listed > Usd::default()) {
        cost.beyond_tokens = Usd::from_nanos(total.nanos().saturating_sub(own_cost.nanos()));
        cost.second_models_usd = cost.second_models_usd.min(total);
    }
    cost
}

impl Pricing<'_> {
    /// The price of the model that a reply names, if that is above the one that its deployment's name suggests.
    fn of_costlier_model(
        &self,
        bill: &Bill,
        usage: &Usage,
        terms: Terms<'_>,
    ) -> Option<Arc<Price>> {
        let presumed = self.price.filter(|it| it.is_presumed)?;
        let named = (self.find)(bill.model.as_deref()?)?;
        let cost = |price| Cost::default().of_tokens(price, usage, terms);
        (cost(&named) > cost(presumed)).then_some(named)
    }
}

impl Requested {
    pub fn new(extras: &Extras) -> Self {
        Self {
            premium: extras.premium.clone(),
            allows_other_models: !extras.other_models.is_empty(),
            advisor: extras.tools.iter().find_map(|tool| tool.advisor.clone()),
        }
    }

    /// The tier and the region that the reply names, or else those that were asked for.
    fn terms<'a>(&'a self, bill: &'a Bill, at: Timestamp) -> Terms<'a> {
        let named = |reply: &'a Option<String>, own: &'a Option<String>| {
            reply.as_deref().or(own.as_deref())
        };
        let speed = named(&bill.speed, &self.premium.speed).filter(|speed| *speed != "standard");
        Terms {
            input_tokens: 0,
            at,
            service_tier: speed.or(named(&bill.service_tier, &self.premium.service_tier)),
            region: named(&bill.region, &self.premium.region),
        }
    }
}

impl Cost {
    /// Each step is a request to the model, so its own input decides whether a long context's rates
    /// apply. The last one takes in any of `total` that no step lists.
    fn of_steps(&mut self, price: &Price, total: &Usage, steps: &[Usage], terms: Terms<'_>) -> Usd {
        let (mut rest, mut usd) = (*total, Usd::default());
        for step in steps.iter().rev().skip(1) {
            let with_fee = self.of_tokens(price, step, terms).nanos();
            usd = usd.plus(Usd::from_nanos(with_fee.saturating_sub(price.per_request.nanos())));
            rest = rest.minus(*step);
        }
        usd.plus(self.of_tokens(price, &rest, terms))
    }

    /// A tier or a region with no known price costs as much as the most expensive known one.
    fn of_tokens(&mut self, price: &Price, usage: &Usage, terms: Terms<'_>) -> Usd {
        let mut terms = Terms { input_tokens: usage.input(), ..terms };
        let cost = |terms: &Terms<'_>| price.cost(usage, terms);
        let Err(unpriced) = price.rates(&terms) else { return cost(&terms) };
        self.is_estimated = true;
        if unpriced == UnpricedOption::ServiceTier {
            let cards = price.changes.iter().map(|(_, card)| card).chain([&price.usual]);
            let tiers = cards.flat_map(|card| card.service_tiers.keys().map(|it| Some(&**it)));
            let options = tiers.chain([None]).map(|service_tier| Terms { service_tier, ..terms });
            terms = options.max_by_key(cost).unwrap_or(terms);
        }
        if price.rates(&terms).is_err() {
            let regions = price.regions.keys().map(|it| Terms { region: Some(it), ..terms });
            terms = regions.chain([terms]).max_by_key(cost).unwrap_or(terms);
        }
        cost(&terms)
    }

    /// `known` is the price of the model that was asked for, which may be higher still.
    fn of_unpriced_model(&mut self, known: &Price, usage: &Usage, terms: Terms<'_>) -> Usd {
        let rate = |dollars: u64| Usd::from_nanos(dollars * 1_000_000_000);
        let (input, output) = (rate(UNPRICED_INPUT_USD), rate(UNPRICED_OUTPUT_USD));
        let plain = Usage::from_total(usage.input(), 0, 0, usage.output);
        self.is_estimated = true;
        self.of_tokens(known, usage, terms)
            .max(Rates { input, output, ..Rates::default() }.cost(&plain))
    }

    fn add_second_models(
        &mut self,
        bill: &Bill,
        requested: &Requested,
        pricing: Pricing<'_>,
        own_price: &Price,
        terms: Terms<'_>,
    ) {
        let unreported = self.unreported_advice(bill, requested);
        self.is_estimated |= unreported.is_some();
        let reported = bill.second_models.iter().map(|(name, usage)| (&**name, *usage));
        for (name, usage) in reported.chain(unreported) {
            let steps = bill.steps_of(Some(name));
            let name = if is_same(name, pricing.model) { pricing.model } else { name };
            let price = (pricing.find)(name);
            let usd = match &price {
                Some(price) => {
                    // A second model that does not offer the call's tier runs at its standard one.
                    let has_tier = price.rates(&terms) != Err(UnpricedOption::ServiceTier);
                    let service_tier = terms.service_tier.filter(|_| has_tier);
                    self.of_steps(price, &usage, &steps, Terms { service_tier, ..terms })
                }
                None => self.of_unpriced_model(own_price, &usage, terms),
            };
            self.second_models_usd = self.second_models_usd.plus(usd);
            // A decision record holds no free text from a provider.
            let is_name = name.bytes().all(|it| it.is_ascii_graphic()) && !name.is_empty();
            self.second_models.push(if is_name { name } else { "unknown" }.to_owned());
        }
    }

    /// An advisor's tokens are reported only at the end of a stream. Each use reads the whole prompt.
    fn unreported_advice<'a>(
        &self,
        bill: &Bill,
        requested: &'a Requested,
    ) -> Option<(&'a str, Usage)> {
        let advisor = requested.advisor.as_ref()?;
        let (_, uses) = bill.tool_uses.iter().find(|(tool, _)| *tool == ADVISOR)?;
        let output = advisor.output_cap.unwrap_or(u64::MAX).min(ASSUMED_ADVICE_TOKENS);
        let times = |tokens: u64| tokens.saturating_mul(uses);
        let usage = Usage::from_total(times(self.own_usage.input()), 0, 0, times(output));
        let name = match &advisor.model {
            SecondModel::Named(name) => name,
            SecondModel::Unnamed(_) => "",
        };
        (!bill.has_steps).then_some((name, usage))
    }

    fn of_tools(&mut self, bill: &Bill, model: &str, price: &Price) -> Usd {
        // A search model searches for every answer, and its replies do not say so.
        let implied = ProviderTool::implied_by(model).filter(|tool| {
            price.per_request == Usd::default()
                && bill.tool_uses.iter().all(|(name, _)| name != tool.name)
        });
        let uses = bill.tool_uses.iter().chain(implied.as_ref().map(|tool| (&*tool.name, 1)));
        uses.fold(Usd::default(), |total, (tool, uses)| {
            let fee = price.fee(tool).unwrap_or_else(|| {
                if BILLED_AS_TOKENS.contains(&tool) {
                    return Usd::default();
                }
                self.is_estimated = true;
                price.fees.values().copied().fold(Usd::from_nanos(UNPRICED_USE_NANOS), Usd::max)
            });
            total.plus(Usd::from_nanos(fee.nanos().saturating_mul(uses)))
        })
    }
}

/// Whether `name` is `model` or one of its dated snapshots.
fn is_same(name: &str, model: &str) -> bool {
    let is_snapshot =
        name.strip_prefix(&*plain_name(model)).is_some_and(|it| it.starts_with("-20"));
    is_snapshot || is_same_model(name, model)
}

/// Whether OpenRouter or Azure chooses another model for each call to this one.
fn is_router(model: &str) -> bool {
    model.starts_with("openrouter/") || model == "model-router"
}

const ADVISOR: &str = "advisor";
const ASSUMED_ADVICE_TOKENS: u64 = 4_096;

/// The tools that have no fee unless a price names one.
pub(super) const BILLED_AS_TOKENS: [&str; 4] = [ADVISOR, "mcp", "tool_search", "web_fetch"];

/// The rates of Claude Opus 4.1 for a million tokens, which few general models have exceeded.
const UNPRICED_INPUT_USD: u64 = 15;
const UNPRICED_OUTPUT_USD: u64 = 75;
/// Google's fee for a grounded prompt, which is the highest for a search.
const UNPRICED_USE_NANOS: u64 = 35_000_000;
