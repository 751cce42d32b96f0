//! Awkward forms that must compile without a warning, even under clippy's pedantic set. The mistakes,
//! each with the compiler's message beside it, are in `fail`; programs that must run are in `pass`.
#![deny(warnings, missing_docs, clippy::pedantic)]
#![deny(unused_qualifications, unused_results, trivial_casts, single_use_lifetimes)]

pub mod strict;
