//! How long commands take, learned from the ones that have run.

use std::hash::{BuildHasher, Hash};
use std::time::Duration;

use rustc_hash::{FxBuildHasher, FxHashMap};

/// A changed argument can make a short kernel long, so no command counts for less than this.
/// That bounds the window in commands as well as in time.
const LEAST_COST: Duration = Duration::from_nanos(31_250);
const MAX_SHAPES: usize = 8192;

/// Commands of one shape are expected to take equally long.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Shape(u64);

impl Shape {
    /// The shape of commands with these features, such as a kernel's name and grid.
    pub fn of(features: impl Hash) -> Self {
        Self(FxBuildHasher.hash_one(features))
    }
}

#[derive(Debug, Default)]
pub(crate) struct Estimates(FxHashMap<Shape, Estimate>);

#[derive(Clone, Copy, Debug, Default)]
struct Estimate {
    length: Duration,
    samples: u32,
}

impl Estimates {
    /// How much of `window` a command takes up. No more of a shape fit than have been measured,
    /// so an unknown command runs alone.
    pub(crate) fn cost(&self, shape: Option<Shape>, window: Duration) -> Duration {
        self.unfloored_cost(shape, window).max(LEAST_COST)
    }

    /// The same, for a caller that has its own bound on the number of commands.
    pub(crate) fn unfloored_cost(&self, shape: Option<Shape>, window: Duration) -> Duration {
        let Estimate { length, samples } = shape.map(|shape| self.get(shape)).unwrap_or_default();
        length.max(window / samples.max(1))
    }

    /// How long a command is expected to take. That is zero if it is unknown.
    pub(crate) fn length(&self, shape: Shape) -> Duration {
        self.get(shape).length
    }

    /// Divides the time that a batch took among its commands, in the proportions expected.
    pub(crate) fn learn(&mut self, shapes: &[Shape], took: Duration) {
        let weight = |&shape: &Shape| self.get(shape).length.max(Duration::from_nanos(1));
        let weights: Vec<_> = shapes.iter().map(weight).collect();
        let scale = took.div_duration_f64(weights.iter().sum());
        if self.0.len() + shapes.len() > MAX_SHAPES {
            self.0.clear();
        }
        for (&shape, weight) in shapes.iter().zip(weights) {
            let sample = weight.mul_f64(scale);
            let estimate = self.0.entry(shape).or_default();
            // Guessing short delays other tenants, so estimates rise at once and fall by halves.
            estimate.length = sample.max((estimate.length + sample) / 2);
            estimate.samples = estimate.samples.saturating_add(1);
        }
    }

    fn get(&self, shape: Shape) -> Estimate {
        self.0.get(&shape).copied().unwrap_or_default()
    }
}
