//! The servers that are compared.

/// One row of the tables: a server, and the flags that choose its variant.
pub struct Side {
    pub name: &'static str,
    pub binary: &'static str,
    pub flags: &'static [&'static str],
}

/// The ratios are to the first side that runs.
pub const SIDES: &[Side] = &[
    Side { name: "lily", binary: "lily-server", flags: &[] },
    Side { name: "hyper", binary: "hyper-server", flags: &[] },
    Side { name: "axum-bare", binary: "axum-server", flags: &[] },
    Side { name: "axum-equipped", binary: "axum-server", flags: &["--equipped"] },
    Side { name: "actix-web-bare", binary: "actix-web-server", flags: &[] },
    Side { name: "actix-web-equipped", binary: "actix-web-server", flags: &["--equipped"] },
];
