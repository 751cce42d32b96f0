use std::marker::PhantomData;

/// Asks whether a concrete type has an optional trait. An inherent item, which exists only where its bound
/// holds, is preferred to the item of that name from a trait that every `Probe` has.
pub struct Probe<T>(PhantomData<T>);
