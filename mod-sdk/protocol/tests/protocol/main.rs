//! The crate as its users see it. One binary, so that it links once.
#![cfg(test)]

mod attachments;
mod calls;
mod closing;
mod deadlines;
mod framing;
mod limits;
mod manifest_errors;
mod manifest_properties;
mod manifest_rules;
mod paths;
mod reading;
mod strategies;
mod wire;
