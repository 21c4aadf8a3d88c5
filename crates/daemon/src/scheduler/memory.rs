//! Divides a device's memory: quotas are set aside, and tenants without one share the rest.

use runlist_pages::MemoryTerms;

#[derive(Clone, Copy)]
pub(super) struct Holding {
    pub(super) quota: Option<u64>,
    pub(super) used: u64,
    /// A quota is set aside only on a device that the tenant has used.
    pub(super) bound: bool,
}

pub(super) struct Division {
    capacity: u64,
    /// Wide enough for any sum of what hostile pages claim.
    taken: u128,
    any_reserved: bool,
}

impl Division {
    pub(super) fn new(capacity: u64, holdings: impl Iterator<Item = Holding>) -> Self {
        let mut division = Self { capacity, taken: 0, any_reserved: false };
        for holding in holdings {
            division.taken += holding.taken();
            division.any_reserved |= holding.bound && holding.quota.is_some();
        }
        division
    }

    /// The terms for one of the holdings that the division was made from.
    pub(super) fn terms(&self, holding: Holding) -> MemoryTerms {
        match holding.quota {
            Some(quota) => MemoryTerms::Quota(quota),
            None if self.any_reserved => {
                let others = u64::try_from(self.taken - holding.taken()).unwrap_or(u64::MAX);
                MemoryTerms::Remainder(self.capacity.saturating_sub(others))
            }
            None => MemoryTerms::Unlimited,
        }
    }
}

impl Holding {
    fn taken(self) -> u128 {
        if self.bound { self.used.max(self.quota.unwrap_or(0)).into() } else { 0 }
    }
}

#[cfg(test)]
mod tests {
    use MemoryTerms::{Quota, Remainder, Unlimited};

    use super::*;

    fn divide<const N: usize>(holdings: [(Option<u64>, u64, bool); N]) -> [MemoryTerms; N] {
        let holdings = holdings.map(|(quota, used, bound)| Holding { quota, used, bound });
        let division = Division::new(100, holdings.into_iter());
        holdings.map(|holding| division.terms(holding))
    }

    #[test]
    fn a_quota_is_set_aside_from_first_use() {
        assert_eq!(divide([(Some(60), 0, false), (None, 0, true)]), [Quota(60), Unlimited]);
        assert_eq!(divide([(Some(60), 0, true), (None, 0, true)]), [Quota(60), Remainder(40)]);
    }

    #[test]
    fn tenants_without_a_quota_share_the_rest() {
        let terms = divide([(Some(60), 5, true), (None, 30, true), (None, 4, true)]);
        assert_eq!(terms, [Quota(60), Remainder(36), Remainder(10)]);
    }

    #[test]
    fn memory_held_above_a_lowered_quota_is_not_given_away() {
        assert_eq!(divide([(Some(10), 70, true), (None, 0, true)]), [Quota(10), Remainder(30)]);
    }

    #[test]
    fn absurd_claims_leave_quotas_whole() {
        let terms = divide([(Some(60), 0, true), (None, u64::MAX, true), (None, u64::MAX, true)]);
        assert_eq!(terms, [Quota(60), Remainder(0), Remainder(0)]);
    }
}
