//! The verbs that change a setting of one node. The change lasts until that node stops.

use serde_json::{Value, json};

use super::verb::{Verb, VerbAction::*};
use crate::cli::ctl::call::VerbCall;
use crate::cli::ctl::failure::{CtlFailure, Exit};
use crate::cli::ctl::report::Report;

pub const VERBS: &[Verb] = &[
    Verb {
        usage: "set_log_level <level>",
        about: "Set the level of the log: debug, info, warning, error or none",
        banner: "Setting log level to \"{level}\" ...",
        action: Put("node/log-level", |call| Ok(json!({"level": call.word("level")}))),
    },
    Verb {
        usage: "set_vm_memory_high_watermark <fraction> [size]",
        about: "Set the memory limit to a fraction of the total memory, or with \"absolute\" to a size",
        banner: "Setting memory threshold on {node}, for that node's queues alone ...",
        action: Put("node/memory-limit", |call| match (call.word("fraction"), call.optional("size")) {
            ("absolute", Some(size)) => Ok(json!({"absolute": size})),
            (fraction, None) => relative(fraction),
            _ => Err(CtlFailure::new(Exit::Usage, "Give a fraction, or \"absolute\" and a size")),
        }),
    },
    Verb {
        usage: "set_disk_free_limit <size> [fraction]",
        about: "Set the limit of free disk space to a size, or with \"mem_relative\" to a multiple of the total memory",
        banner: "Setting disk free limit on {node} ...",
        action: Put("node/disk-free-limit", |call| match (call.word("size"), call.optional("fraction")) {
            ("mem_relative", Some(fraction)) => relative(fraction),
            (size, None) => Ok(json!({"absolute": size})),
            _ => Err(CtlFailure::new(Exit::Usage, "Give a size, or \"mem_relative\" and a fraction")),
        }),
    },
    Verb {
        usage: "enable_feature_flag <name> --opt-in",
        about: "Succeed for any of RabbitMQ's feature flags, or for \"all\", since they are always enabled",
        banner: "Enabling feature flag \"{name}\" ...",
        action: Run(enable_feature_flag),
    },
];

fn relative(fraction: &str) -> Result<Value, CtlFailure> {
    let fraction = fraction.parse::<f64>().ok().filter(|it| it.is_finite());
    Ok(json!({"relative": fraction.ok_or(CtlFailure::new(Exit::BadData, "Bad argument: expected a fraction"))?}))
}

fn enable_feature_flag(call: &VerbCall<'_>) -> Result<Report, CtlFailure> {
    let name = call.word("name");
    if call.list("feature-flags")?.iter().any(|flag| name == "all" || flag["name"] == name) {
        return Ok(Report::Done);
    }
    Err(CtlFailure::new(Exit::Usage, format!("This node does not support feature flag {name}")))
}
