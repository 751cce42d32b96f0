//! A cache with a bound, in shards, so that threads seldom wait for each other.

use std::borrow::Borrow;
use std::hash::{BuildHasher, Hash, RandomState};
use std::sync::Mutex;

use hashlink::LruCache;

use crate::support::sync::lock;

pub(crate) struct Cache<K, V> {
    shards: Box<[Mutex<Shard<K, V>>]>,
    hasher: RandomState,
    most_in_a_shard: usize,
}

/// On cache lines of its own.
#[repr(align(128))]
struct Shard<K, V> {
    entries: LruCache<K, (V, usize)>,
    weight: usize,
}

impl<K: Eq + Hash, V: Clone> Cache<K, V> {
    /// The entries' weights add up to at most `most`. One that is heavier than a shard's share of that is not kept.
    pub(crate) fn new(shards: usize, most: usize) -> Self {
        let shard = |_| Mutex::new(Shard { entries: LruCache::new_unbounded(), weight: 0 });
        Self {
            shards: (0..shards).map(shard).collect(),
            hasher: RandomState::new(),
            most_in_a_shard: most / shards,
        }
    }

    fn shard(&self, key: &(impl Hash + ?Sized)) -> &Mutex<Shard<K, V>> {
        &self.shards[self.hasher.hash_one(key) as usize % self.shards.len()]
    }

    pub(crate) fn get<Q: Eq + Hash + ?Sized>(&self, key: &Q) -> Option<V>
    where
        K: Borrow<Q>,
    {
        lock(self.shard(key)).entries.get(key).map(|(value, _)| value.clone())
    }

    /// Makes room by forgetting what was not used for longest.
    pub(crate) fn insert(&self, key: K, value: V, weight: usize) {
        if weight > self.most_in_a_shard {
            return;
        }
        let shard = &mut *lock(self.shard(&key));
        shard.weight += weight;
        shard.weight -=
            shard.entries.insert(key, (value, weight)).map_or(0, |(_, replaced)| replaced);
        while shard.weight > self.most_in_a_shard
            && let Some((_, (_, weight))) = shard.entries.remove_lru()
        {
            shard.weight -= weight;
        }
    }
}
