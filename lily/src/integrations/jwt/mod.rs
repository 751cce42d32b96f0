//! Sign-in with JSON Web Tokens. Needs the `jwt` feature.

mod config;
mod guard;
mod jwks;
mod key;
mod purpose;
mod tokens;
mod verified;

pub use jsonwebtoken::Algorithm;

pub use self::config::JwtConfig;
pub use self::guard::Jwt;
pub use self::tokens::Tokens;
