//! A bounded cache that forgets what has ended or has lain unused.

use std::cell::RefCell;
use std::hash::Hash;
use std::sync::{Mutex, PoisonError};
use std::time::{Duration, Instant};

use quick_cache::sync::EntryAction;
use quick_cache::{Equivalent, Weighter};

const SWEEP_EVERY: Duration = Duration::from_secs(10);
/// Use is noted no more often, so that most reads write nothing.
const NOTE_USE_EVERY: Duration = Duration::from_secs(30);

pub struct Cache<K, V> {
    kept: quick_cache::sync::Cache<K, Kept<V>, Weigh<V>>,
    lifetime: fn(&V) -> Duration,
    idle: Duration,
    swept: Mutex<Instant>,
}

#[derive(Clone)]
struct Kept<V> {
    value: V,
    ends: Option<Instant>,
    used: Instant,
}

#[derive(Clone)]
struct Weigh<V>(fn(&V) -> usize);

impl<K, V> Weighter<K, Kept<V>> for Weigh<V> {
    fn weight(&self, _: &K, kept: &Kept<V>) -> u64 {
        self.0(&kept.value).max(1) as u64
    }
}

impl<K: Eq + Hash + Clone, V: Clone> Cache<K, V> {
    pub fn new(most: usize) -> Self {
        Self::weighed(most, 1, |_| 1)
    }

    /// Holds `most` in weight. An entry of up to 30 times the `usual` weight is sure to fit.
    pub fn weighed(most: usize, usual: usize, weight: fn(&V) -> usize) -> Self {
        Self {
            kept: quick_cache::sync::Cache::with_weighter(most / usual, most as u64, Weigh(weight)),
            lifetime: |_| Duration::MAX,
            idle: Duration::MAX,
            swept: Instant::now().into(),
        }
    }

    /// Each entry ends this long after it was put in.
    pub fn lasting(self, lifetime: fn(&V) -> Duration) -> Self {
        Self { lifetime, ..self }
    }

    /// An entry is forgotten once nobody has asked for it for about this long.
    pub fn unused_for(self, idle: Duration) -> Self {
        Self { idle, ..self }
    }

    pub fn get<Q>(&self, key: &Q) -> Option<V>
    where
        Q: Hash + Equivalent<K> + ToOwned<Owned = K> + ?Sized,
    {
        let (kept, now) = (self.kept.get(key)?, Instant::now());
        if !self.stands(&kept, now) {
            self.kept.remove_if(key, |kept| !self.stands(kept, now));
            return None;
        }
        if self.idle < Duration::MAX && now > kept.used + NOTE_USE_EVERY {
            // Without waiting, so that a reader never stands behind another's making.
            self.kept.entry(key, Some(Duration::ZERO), |_, kept| {
                kept.used = now;
                EntryAction::Retain(())
            });
        }
        Some(kept.value)
    }

    pub fn insert(&self, key: K, value: V) {
        self.kept.insert(key, self.keep(value));
    }

    /// Those who miss together wait for one making, so it must be short.
    pub fn get_or_try<Q, E>(&self, key: &Q, make: impl FnOnce() -> Result<V, E>) -> Result<V, E>
    where
        Q: Hash + Equivalent<K> + ToOwned<Owned = K> + ?Sized,
    {
        if let Some(value) = self.get(key) {
            return Ok(value);
        }
        let made = self.kept.get_or_insert_with(key, || Ok(self.keep(make()?)))?;
        // A full cache soon drops what has never been read, and this is in use.
        self.kept.get(key);
        Ok(made.value)
    }

    pub fn get_or<Q>(&self, key: &Q, make: impl FnOnce() -> V) -> V
    where
        Q: Hash + Equivalent<K> + ToOwned<Owned = K> + ?Sized,
    {
        let Ok(value) = self.get_or_try(key, || Ok::<_, std::convert::Infallible>(make()));
        value
    }

    pub fn retain(&self, wanted: impl Fn(&V) -> bool) {
        self.sweep(|kept| wanted(&kept.value));
    }

    /// Drops what has ended, unless that was done lately. It is for a timer, not for a call.
    pub fn tidy(&self) {
        let now = Instant::now();
        let mut swept = self.swept.lock().unwrap_or_else(PoisonError::into_inner);
        if now > *swept + SWEEP_EVERY {
            *swept = now;
            drop(swept);
            self.sweep(|kept| self.stands(kept, now));
        }
    }

    fn sweep(&self, wanted: impl Fn(&Kept<V>) -> bool) {
        // Freed only once the locks are let go.
        let dropped = RefCell::new(Vec::new());
        self.kept.retain(|_, kept| {
            let stays = wanted(kept);
            dropped.borrow_mut().extend((!stays).then(|| kept.value.clone()));
            stays
        });
    }

    fn keep(&self, value: V) -> Kept<V> {
        let used = Instant::now();
        Kept { ends: used.checked_add((self.lifetime)(&value)), value, used }
    }

    fn stands(&self, kept: &Kept<V>, now: Instant) -> bool {
        let ends = [kept.ends, kept.used.checked_add(self.idle)];
        ends.into_iter().flatten().all(|end| now < end)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_has_ended_is_made_anew() {
        let cache = Cache::new(8).lasting(|seconds| Duration::from_secs(*seconds));
        cache.insert("over", 0);
        cache.insert("lasting", 3600);
        assert_eq!((cache.get(&"over"), cache.get(&"lasting")), (None, Some(3600)));
        assert_eq!((cache.get_or(&"over", || 0), cache.get_or(&"over", || 7200)), (0, 7200));
        assert_eq!(cache.get_or(&"lasting", || 1), 3600);
    }

    #[test]
    fn what_is_unused_is_forgotten() {
        let cache = Cache::new(8).unused_for(Duration::ZERO);
        cache.insert(1, ());
        assert_eq!(cache.get(&1), None);
    }

    #[test]
    fn what_was_made_outlasts_a_burst_of_what_was_only_put_in() {
        let cache = Cache::weighed(32, 1, |_| 1);
        (0..32).for_each(|key| cache.insert(key, "old"));
        cache.get_or(&100, || "in use");
        (200..216).for_each(|key| cache.insert(key, "new"));
        assert_eq!(cache.get(&100), Some("in use"));
    }

    #[test]
    fn it_holds_no_more_than_its_weight() {
        let cache = Cache::weighed(1000, 100, |weight| *weight);
        (0..100).for_each(|key| cache.insert(key, 100));
        let held = (0..100).filter_map(|key| cache.get(&key)).sum::<usize>();
        assert!((100..=1000).contains(&held), "{held}");
    }
}
