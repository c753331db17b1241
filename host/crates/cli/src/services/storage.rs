//! `modhost storage`.

use clap::{ArgGroup, Args, Subcommand};
use modhost_engine::operations::storage::verbs::{self, DeletedKeys, Key, Keys, Prefix, StorageUsage};
use modhost_protocol::{
    services::Page,
    storage::{Item, Stored},
};

use super::{brief, print_table, show_all};
use crate::{
    Outcome,
    args::{OneMod, examples},
    client::{Call, Client},
    terminal::output,
};

#[derive(Args)]
pub struct WithPrefix {
    /// The mod's id
    id: String,
    /// Only the keys that start with this
    prefix: Option<String>,
    /// That user's keys, in place of the mod's own
    #[arg(long, value_name = "ID")]
    user: Option<String>,
}

#[derive(Subcommand)]
pub enum StorageVerb {
    /// List a page of keys, in order
    #[command(after_help = examples(&["modhost storage list notes notes/"]))]
    List {
        #[command(flatten)]
        which: WithPrefix,
        /// Start after this key
        #[arg(long, value_name = "KEY")]
        after: Option<String>,
    },
    /// Print one value
    #[command(after_help = examples(&["modhost storage get notes notes/00000000000000000001"]))]
    Get {
        /// The mod's id
        id: String,
        /// The key
        key: String,
        /// That user's keys, in place of the mod's own
        #[arg(long, value_name = "ID")]
        user: Option<String>,
    },
    /// List the users for whom a mod keeps keys or secrets
    #[command(after_help = examples(&["modhost storage users notes"]))]
    Users(OneMod),
    /// Print every key and value, as a line of JSON each
    #[command(after_help = examples(&["modhost storage export notes > notes.jsonl"]))]
    Export(WithPrefix),
    /// Delete a key, or all keys with a prefix
    #[command(group = ArgGroup::new("keys").required(true), override_usage = "modhost storage delete <ID> <KEY|--prefix <PREFIX>>", after_help = examples(&["modhost storage delete notes --prefix drafts/"]))]
    Delete {
        /// The mod's id
        id: String,
        /// The key
        #[arg(group = "keys")]
        key: Option<String>,
        /// All keys that start with this; '' is every key
        #[arg(long, group = "keys")]
        prefix: Option<String>,
        /// That user's keys, in place of the mod's own
        #[arg(long, value_name = "ID")]
        user: Option<String>,
    },
}

pub async fn run(client: &Client<'_>, verb: StorageVerb) -> Outcome {
    match verb {
        StorageVerb::List { which, after } => list(client, &which, after.as_deref()).await,
        StorageVerb::Get { id, key, user } => {
            let call = Call::to(verbs::GET, [&id]).query(&Key { key, user });
            client.show(call, |stored: &Stored| output::json(stored.value.as_str())).await.map(drop)
        }
        StorageVerb::Users(OneMod { id }) => {
            let print = |users: Vec<String>| {
                print_table(
                    ["USER"],
                    users.iter().map(|user| [user.into()]),
                    "It keeps nothing for any user.",
                )
            };
            show_all(client, || Call::to(verbs::USERS, [&id]), print).await
        }
        StorageVerb::Export(which) => export(client, &which).await,
        StorageVerb::Delete { id, key, prefix, user } => {
            let keys = Keys { key, prefix, user };
            let DeletedKeys { count } = client.ask(Call::to(verbs::DELETE, [&id]).json(&keys)).await?;
            output::note(&format!("Deleted {count} {}.", if count == 1 { "key" } else { "keys" }));
            Ok(())
        }
    }
}

async fn list(
    client: &Client<'_>,
    WithPrefix { id, prefix, user }: &WithPrefix,
    after: Option<&str>,
) -> Outcome {
    let StorageUsage { bytes, limit } = client.ask_quietly(Call::to(verbs::USAGE, [id])).await?;
    let print = |page: &Page<Item>| {
        let rows = page.items.iter().map(|item| {
            [(&item.key).into(), item.version.to_string().into(), brief(Some(item.value.as_str()))]
        });
        print_table(["KEY", "VERSION", "VALUE"], rows, "There are no such keys.");
        let more =
            page.next_cursor.as_ref().map_or("", |_| " There are more keys: pass the last as --after.");
        output::note(&format!("Its storage holds {bytes} of {limit} bytes.{more}"));
    };
    client
        .show(
            Call::to(verbs::LIST, [id])
                .filter(&Prefix { prefix: prefix.clone(), user: user.clone() })
                .page(after),
            print,
        )
        .await
        .map(drop)
}

async fn export(client: &Client<'_>, WithPrefix { id, prefix, user }: &WithPrefix) -> Outcome {
    let mut cursor = None::<String>;
    loop {
        let call = Call::to(verbs::LIST, [id])
            .filter(&Prefix { prefix: prefix.clone(), user: user.clone() })
            .page(cursor.as_deref());
        let page = client.ask_quietly(call).await?;
        // The value is not parsed, so that its numbers keep their digits.
        page.items
            .iter()
            .filter_map(|item| serde_json::to_string(item).ok())
            .for_each(|line| output::json(&line));
        cursor = page.next_cursor;
        if cursor.is_none() {
            return Ok(());
        }
    }
}
