//! How many calls are in progress, so that no principal can crowd out the others.

use std::{
    collections::HashMap,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
};

use kanmon_wire::Text;
use parking_lot::Mutex;

use crate::settings::Limits;

#[derive(Default)]
pub struct Load {
    counts: Arc<Mutex<Counts>>,
    is_draining: AtomicBool,
}

#[derive(Default)]
struct Counts {
    total: usize,
    begun: u64,
    by_principal: HashMap<Text, usize>,
}

/// Counts as a call in progress until it is dropped.
pub struct Busy(Arc<Mutex<Counts>>, Text);

impl Load {
    /// Why a new call of `principal` cannot begin now, if it cannot.
    pub fn refusal(&self, principal: &str, limits: &Limits) -> Option<&'static str> {
        if self.is_draining() {
            return Some("this hub is shutting down");
        }
        let counts = self.counts.lock();
        if counts.total >= limits.calls {
            return Some("the hub has too many calls in progress");
        }
        let is_crowding = counts.total >= limits.calls_per_principal
            && counts.by_principal.get(principal).is_some_and(|&own| own >= limits.calls_per_principal);
        is_crowding.then_some("this agent has too many calls in progress")
    }

    pub fn enter(&self, principal: Text) -> Busy {
        let mut counts = self.counts.lock();
        counts.total += 1;
        counts.begun += 1;
        *counts.by_principal.entry(principal.clone()).or_default() += 1;
        Busy(self.counts.clone(), principal)
    }

    pub fn calls(&self) -> usize {
        self.counts.lock().total
    }

    /// How many calls have begun since the start.
    pub fn begun(&self) -> u64 {
        self.counts.lock().begun
    }

    /// Refuses new calls from now on.
    pub fn drain(&self) {
        self.is_draining.store(true, Ordering::Relaxed);
    }

    pub fn is_draining(&self) -> bool {
        self.is_draining.load(Ordering::Relaxed)
    }
}

impl Drop for Busy {
    fn drop(&mut self) {
        let mut counts = self.0.lock();
        counts.total -= 1;
        if counts.by_principal.get_mut(&self.1).is_some_and(|own| std::mem::replace(own, *own - 1) == 1) {
            counts.by_principal.remove(&self.1);
        }
    }
}
