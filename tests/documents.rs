//! The manual's pages whose Rust code is compiled as doctests.

#[cfg(doctest)]
#[doc = include_str!("../docs/embedding.md")]
struct Embedding;

#[cfg(doctest)]
#[doc = include_str!("../docs/web.md")]
struct Web;
