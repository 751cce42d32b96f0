//! Compile-time detection of whether a concrete type implements a trait.

use std::marker::PhantomData;

/// Detects whether the concrete type `T` implements an optional trait. `Probe::<T>::ITEM` resolves to an inherent item
/// if the bound on that item's `impl` holds. Otherwise it falls back to the item of the same name in a trait that every
/// `Probe` implements.
pub struct Probe<T>(PhantomData<T>);
