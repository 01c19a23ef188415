//! Which targets serve a model, and in what order they are tried. No I/O and no clock.

use std::ops::Range;
use std::time::Duration;

use schemars::JsonSchema;
use serde::Deserialize;
use smallvec::SmallVec;

use crate::wire::glob::Glob;

/// Routes in order of precedence.
#[derive(Debug, Default)]
pub struct Routes(Vec<Route>);

impl Routes {
    pub fn new(mut routes: Vec<Route>) -> Self {
        routes.sort_by_key(|route| route.pattern.precedence());
        Self(routes)
    }

    /// The index of the route for `model`.
    pub fn find(&self, model: &str) -> Option<usize> {
        self.0.iter().position(|route| route.pattern.matches(model))
    }

    /// The models that a target or an exact route names for an upstream.
    pub fn models_named_at(&self, upstream: usize) -> Vec<&str> {
        let named = self.0.iter().flat_map(|route| {
            let exact = route.pattern.is_exact().then(|| route.pattern.as_str());
            let targets = route.targets.iter().filter(move |target| target.upstream == upstream);
            targets.filter_map(move |target| target.model.as_deref().or(exact))
        });
        named.collect()
    }
}

impl std::ops::Deref for Routes {
    type Target = [Route];

    fn deref(&self) -> &[Route] {
        &self.0
    }
}

#[derive(Debug)]
pub struct Route {
    pub pattern: Glob,
    /// The start of `pattern` that only chooses this route, and that no target is sent.
    pub prefix: String,
    /// Never empty.
    pub targets: Vec<Target>,
    pub delivery: Delivery,
    /// The silence after which the next target is started too.
    pub hedge: Option<Duration>,
    /// Whether even its first target is a fallback, because no provider has the model asked for.
    pub lacks_primary: bool,
}

impl Route {
    /// The names that it sends to a target which has no `model` of its own.
    pub fn unprefixed_pattern(&self) -> Glob {
        Glob::new(&self.pattern.as_str()[self.prefix.len()..])
    }

    /// How much of `model` is this route's prefix. A name that is nothing more keeps it.
    pub fn prefix_length(&self, model: &str) -> usize {
        let has_prefix = model.strip_prefix(&self.prefix).is_some_and(|rest| !rest.is_empty());
        if has_prefix { self.prefix.len() } else { 0 }
    }
}

/// The route that a call takes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct RouteMatch {
    pub index: usize,
    /// How much of the model's name only names the provider, as in `groq/llama-3.3`.
    pub prefix_length: usize,
}

impl RouteMatch {
    pub fn whole_name(index: usize) -> Self {
        Self { index, prefix_length: 0 }
    }

    /// The model that the client means by `name`.
    pub fn model(self, name: &str) -> &str {
        name.get(self.prefix_length..).unwrap_or(name)
    }
}

#[derive(Clone, Debug)]
pub struct Target {
    /// An index into the config's upstreams.
    pub upstream: usize,
    /// `None` leaves the model as the client asked for it.
    pub model: Option<String>,
    pub tools: bool,
    /// Whether it takes calls for embeddings.
    pub embeds: bool,
    /// Whether a call in an API that its upstream lacks may be translated for it.
    pub translate: bool,
    pub max_output_tokens: Option<u64>,
    pub context: Option<u64>,
    pub weight: Option<u32>,
}

impl Target {
    /// The model that the client asked for, at this upstream.
    pub fn at(upstream: usize) -> Self {
        Self {
            upstream,
            model: None,
            tools: true,
            embeds: true,
            translate: true,
            max_output_tokens: None,
            context: None,
            weight: None,
        }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Delivery {
    /// Events go out as they arrive, from the first content on.
    #[default]
    Live,
    /// Nothing goes out until the answer is complete, so a broken stream can be asked for again.
    Whole,
}

impl Route {
    /// Target indexes, tier by tier. Within a tier, the chance of coming first follows the weight.
    ///
    /// `draw` gives each target a number from zero to one. If that is a hash of the target and the
    /// workflow, this is rendezvous hashing: a workflow keeps its order, and so its prompt cache.
    pub fn order(&self, mut draw: impl FnMut(&Target) -> f64) -> SmallVec<[usize; 4]> {
        let mut order: SmallVec<[usize; 4]> = (0..self.targets.len()).collect();
        for tier in self.tiers().filter(|tier| tier.len() > 1) {
            order[tier].sort_by_cached_key(|index| {
                let target = &self.targets[*index];
                // The bits of floats that are not negative sort as the floats do.
                (draw(target).ln().abs() / f64::from(target.weight.unwrap_or(1))).to_bits()
            });
        }
        order
    }

    pub fn is_fallback(&self, target: usize) -> bool {
        self.lacks_primary || self.tiers().next().is_some_and(|first| target >= first.end)
    }

    /// Neighbouring targets with weights are one tier. Any other is a tier of its own.
    pub fn tiers(&self) -> impl Iterator<Item = Range<usize>> {
        let tiers = self.targets.chunk_by(|a, b| a.weight.is_some() && b.weight.is_some());
        tiers.scan(0, |start, tier| {
            *start += tier.len();
            Some(*start - tier.len()..*start)
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn route(pattern: &str, weights: &[Option<u32>]) -> Route {
        let target = |weight: &Option<u32>| Target { weight: *weight, ..Target::at(0) };
        let targets = weights.iter().map(target).collect();
        Route {
            pattern: Glob::new(pattern),
            targets,
            delivery: Delivery::Live,
            hedge: None,
            lacks_primary: false,
            prefix: String::new(),
        }
    }

    #[test]
    fn an_exact_name_wins_and_then_the_longest_glob() {
        let routes =
            Routes::new(["*", "gpt-4*-mini", "gpt-*", "gpt-4"].map(|p| route(p, &[None])).into());
        let found = |model| routes[routes.find(model).unwrap()].pattern.as_str();
        assert_eq!(found("gpt-4"), "gpt-4");
        assert_eq!(found("gpt-4o-mini"), "gpt-4*-mini");
        assert_eq!(found("gpt-5"), "gpt-*");
    }

    #[test]
    fn a_tier_shares_load_by_weight_and_comes_before_its_fallback() {
        let route = route("m", &[Some(3), Some(1), None]);
        let mut random = fastrand::Rng::with_seed(7);
        let orders: Vec<_> = (0..4000).map(|_| route.order(|_| random.f64())).collect();
        assert!(orders.iter().all(|order| order[2] == 2));
        assert!((2900..3100).contains(&orders.iter().filter(|order| order[0] == 0).count()));
        assert_eq!([0, 1, 2].map(|target| route.is_fallback(target)), [false, false, true]);
    }
}
