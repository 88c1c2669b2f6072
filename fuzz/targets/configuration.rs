//! Files that an operator writes: definitions if the input begins with `{`, and else `rabbitmq.conf`.

#![no_main]

use std::ffi::{c_char, c_int};

use clap::{Args, Command, FromArgMatches};
use serde_json::Value;
use springhare::catalog::{Catalog, Definition};
use springhare::config::ConfigSources;
use springhare::management::{ApiError, Import, ManagementOptions, export_definitions};
use tempfile::NamedTempFile;

/// Takes the place of the C library's, so that the host names which the fuzzer makes up never reach a name server.
#[unsafe(no_mangle)]
extern "C" fn getaddrinfo(
    _: *const c_char,
    _: *const c_char,
    _: *const libc::addrinfo,
    _: *mut *mut libc::addrinfo,
) -> c_int {
    libc::EAI_NONAME
}

thread_local! {
    static FILE: (NamedTempFile, ConfigSources) = {
        let file = NamedTempFile::new().unwrap();
        let arguments = ["serve".as_ref(), "--config".as_ref(), file.path().as_os_str()];
        let matches = ConfigSources::augment_args(Command::new("serve")).get_matches_from(arguments);
        (file, ConfigSources::from_arg_matches(&matches).unwrap())
    };
    static NEW_CATALOG: Catalog = {
        let mut catalog = Catalog::new(2, 1);
        for definition in Definition::defaults().iter() {assert!(catalog.restore(definition));}
        catalog
    };
}

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| if bytes.starts_with(b"{") { definitions(bytes) } else { settings(bytes) });

/// What a new data directory is to begin with must be such that a later start can read it.
fn settings(bytes: &[u8]) {
    FILE.with(|(file, sources)| {
        std::fs::write(file, bytes).unwrap();
        let Ok((config, _)) = sources.read(&[("A", "$(A)")].into_iter().collect()) else { return };
        config.seed().unwrap().iter().for_each(check_that_it_can_be_stored);
    });
}

/// What is taken can be stored, and its export imports again to the same effect.
fn definitions(bytes: &[u8]) {
    let Ok(catalog) = import(bytes) else { return };
    for definition in catalog.definitions() {
        check_that_it_can_be_stored(&definition);
    }
    let export = export_definitions(&catalog, None);
    let again = export_definitions(&import(export.to_string().as_bytes()).unwrap(), None);
    let counts =
        |export: &Value| Vec::from_iter(export.as_object().unwrap().values().map(|it| it.as_array().map(Vec::len)));
    assert_eq!(counts(&again), counts(&export), "{export} became {again}");
}

fn import(bytes: &[u8]) -> Result<Catalog, ApiError> {
    let file = Import::parse(bytes, None)?;
    let mut catalog = NEW_CATALOG.with(Catalog::duplicate);
    for change in file.plan(&catalog, &ManagementOptions::default(), &mut Vec::new())? {
        catalog.apply(&change).unwrap();
    }
    Ok(catalog)
}

fn check_that_it_can_be_stored(definition: &Definition) {
    let read = Definition::decode(definition.encode().as_table().as_bytes());
    assert_eq!(read.map(|it| it.identity()), Some(definition.identity()), "{definition:?}");
}
