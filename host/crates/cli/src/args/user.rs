//! The flags with which a command acts as one of the application's users.

use clap::Args;
use modhost_protocol::User;
use serde_json::Value;

use super::parse_pair;

#[derive(Args, Clone, Default)]
pub struct AsUser {
    /// Act as the application's user with this id
    #[arg(long, value_name = "ID")]
    user: Option<String>,
    /// One of that user's claims; the value is JSON, or else text
    #[arg(long, value_name = "NAME=VALUE", value_parser = parse_pair, requires = "user")]
    claim: Vec<(String, String)>,
}

impl AsUser {
    pub fn user(&self) -> Option<User> {
        let claim = |user: User, (name, typed): &(String, String)| user.claim(name, claim_value(typed));
        Some(self.claim.iter().fold(User::new(self.user.as_ref()?), claim))
    }
}

pub fn claim_value(typed: &str) -> Value {
    serde_json::from_str(typed).unwrap_or_else(|_| typed.into())
}
