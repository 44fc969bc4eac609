//! Which models give up what, so that one more can run. It is plain data.

use std::cmp::Reverse;
use std::time::Instant;

use crate::engine::plan::{Budget, Grant};
use crate::types::Role;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Residency {
    Unloaded,
    /// It keeps its weights, which are slow to load, and not its pools and caches.
    Parked,
    Active,
}

pub struct Tenant<'a> {
    pub grant: &'a Grant,
    pub residency: Residency,
    /// What its next pass needs.
    pub activation_bytes: u64,
    /// Whether it has work that comes before the newcomer's.
    pub has_turn: bool,
    pub last_used: Instant,
}

/// What each tenant can keep once `newcomer` is active. The newcomer goes ahead even if it does not
/// fit alone, as its estimate may be too high.
pub fn residencies(tenants: &[Tenant], newcomer: usize, budget: Budget) -> Vec<Residency> {
    let mut kept = vec![Residency::Unloaded; tenants.len()];
    kept[newcomer] = Residency::Active;
    let claim = |&index: &usize| (tenants[index].has_turn, tenants[index].grant.resident);
    let mut others = Vec::from_iter((0..tenants.len()).filter(|&index| index != newcomer));
    others.sort_by_key(|index| {
        let Tenant {
            grant, last_used, ..
        } = &tenants[*index];
        Reverse((claim(index), grant.role == Some(Role::Model), *last_used))
    });
    for equals in others.chunk_by(|a, b| claim(a) == claim(b)) {
        for level in [Residency::Parked, Residency::Active] {
            for &index in equals
                .iter()
                .filter(|&&index| tenants[index].residency >= level)
            {
                let before = std::mem::replace(&mut kept[index], level);
                if !fits(tenants, &kept, budget) {
                    kept[index] = before;
                }
            }
        }
    }
    kept
}

fn fits(tenants: &[Tenant], residencies: &[Residency], budget: Budget) -> bool {
    let (mut weights, mut held, mut activations) = (0, 0u64, 0);
    for (tenant, residency) in tenants.iter().zip(residencies) {
        match residency {
            Residency::Unloaded => continue,
            Residency::Parked => held += tenant.grant.weights_bytes,
            Residency::Active => {
                held += tenant.grant.held_bytes();
                activations = tenant.activation_bytes.max(activations);
            }
        }
        weights += tenant.grant.weights_bytes;
    }
    held.saturating_add(activations) <= budget.bytes && weights <= budget.weights_bytes
}
