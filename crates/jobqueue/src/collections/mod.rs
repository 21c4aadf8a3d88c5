//! Containers that allocate when a member is admitted, and never when it is used.

mod list;
mod min_tree;
mod work_list;

pub(crate) use list::{Linked, Links, List};
pub(crate) use min_tree::MinTree;
pub(crate) use work_list::WorkList;
