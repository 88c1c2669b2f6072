//! The changes of definitions that a node makes at its start, before its ports open.

use std::path::PathBuf;
use std::sync::Arc;

use base64::prelude::*;
use sha2::{Digest, Sha256};

use super::import::{IMPORTED_HASH, import};
use super::managed_node::ManagedNode;
use crate::catalog::{Change, Definition, Parameter, PolicyUpgrade, upgrade_policies};

/// The definitions files that the configuration names.
#[derive(Debug, Default)]
pub struct DefinitionFiles {
    /// Each file's path and contents, in the order of loading.
    pub files: Vec<(PathBuf, Vec<u8>)>,
    /// Whether files that were loaded before are skipped, so that later changes through the API stay.
    pub skips_unchanged: bool,
}

impl DefinitionFiles {
    pub async fn load(self, node: &ManagedNode) -> Result<(), String> {
        // This comes first, because a file may replace the policies from which the queues have their limits.
        upgrade_stored_policies(node).await?;
        let hash = self.skips_unchanged.then(|| self.hash());
        if hash.is_some() && node.catalog().parameter(IMPORTED_HASH) == hash.as_ref() {
            tracing::info!("the definitions are unchanged, and not loaded again");
            return Ok(());
        }
        for (path, contents) in self.files {
            let file = path.display();
            let imported = import(node, &contents, None).await;
            for what in imported.map_err(|error| format!("cannot load the definitions in {file}: {error}"))? {
                tracing::warn!(%file, what, "left out of the definitions");
            }
            tracing::info!(%file, "definitions loaded");
        }
        let Some(hash) = hash else { return Ok(()) };
        let noted = node.edit(|_| Ok(vec![Change::Put(Definition::Parameter(hash))])).await;
        noted.map_err(|error| format!("cannot note which definitions were loaded: {error}"))
    }

    fn hash(&self) -> Arc<Parameter> {
        let hash = self.files.iter().fold(Sha256::new(), |hash, (_, contents)| hash.chain_update(contents));
        Arc::new(Parameter { name: IMPORTED_HASH.into(), value: BASE64_STANDARD.encode(hash.finalize()).into() })
    }
}

async fn upgrade_stored_policies(node: &ManagedNode) -> Result<(), String> {
    let upgraded = node.edit(|catalog| {
        let PolicyUpgrade { added, rewritten } = upgrade_policies(catalog)?;
        for policy in &added {
            let vhost = policy.vhost.as_str();
            let name = policy.name.as_str();
            tracing::warn!(vhost, name, "adding a policy, so that queues keep their limits after the upgrade");
        }
        Ok(added.into_iter().chain(rewritten).map(|policy| Change::Put(Definition::Policy(policy))).collect())
    });
    upgraded.await.map_err(|error| format!("cannot upgrade the policies: {error}"))
}
