//! The entry points that are implemented, under CUDA's names.

#![expect(non_snake_case, reason = "the names are CUDA's")]
#![expect(clippy::too_many_arguments, reason = "so are the signatures")]

pub(crate) mod arrays;
pub(crate) mod captures;
pub(crate) mod contexts;
pub(crate) mod copies;
pub(crate) mod devices;
pub(crate) mod events;
pub(crate) mod fills;
pub(crate) mod graphs;
pub(crate) mod launches;
pub(crate) mod library;
pub(crate) mod memory;
pub(crate) mod modules;
pub(crate) mod pointers;
pub(crate) mod pools;
pub(crate) mod streams;
pub(crate) mod values;
pub(crate) mod virtual_memory;
