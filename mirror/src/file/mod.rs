//! A topic in a file of JSON Lines: a header, the messages, and a line that marks the end.

mod export;
#[cfg(test)]
mod fuzz;
mod import;
mod lines;

pub use self::{
    export::{Exported, export},
    import::{Imported, import},
};
