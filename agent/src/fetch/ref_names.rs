//! The names of a remote's refs, which Git does not require to be UTF-8.

use std::{
    cell::Cell,
    panic::{self, AssertUnwindSafe},
    sync::Once,
};

use git2::RemoteHead;

thread_local! {
    static IS_EXPECTED: Cell<bool> = const { Cell::new(false) };
}

/// `None` if the name is not UTF-8, and so is not one that a GitRepo can name. git2 panics on such a name, and
/// has no way to read its bytes. That panic is caught, and is not printed.
pub fn name_of<'a>(head: &'a RemoteHead<'_>) -> Option<&'a str> {
    static HOOK: Once = Once::new();
    HOOK.call_once(|| {
        let print = panic::take_hook();
        panic::set_hook(Box::new(move |panic| {
            if !IS_EXPECTED.get() {
                print(panic);
            }
        }));
    });
    IS_EXPECTED.set(true);
    let name = panic::catch_unwind(AssertUnwindSafe(|| head.name()));
    IS_EXPECTED.set(false);
    name.ok()
}
