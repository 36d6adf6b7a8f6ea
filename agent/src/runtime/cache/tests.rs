//! The cache's rules, on paused time and with scripted watch events.

use std::{sync::Arc, time::Duration};

use futures::{
    FutureExt, StreamExt,
    channel::mpsc::{UnboundedSender, unbounded},
};
use k8s_openapi::api::core::v1::ConfigMap;
use kube::{
    core::Status,
    runtime::watcher::{self, Event},
};
use parking_lot::Mutex;
use serde_json::json;
use tokio::time::{Instant, sleep};

use super::{Cache, Grouping, Tally};
use crate::runtime::client::{ApiError, Key};

type Item = watcher::Result<Event<ConfigMap>>;

/// A cache of numbers, with the sending end of its watches.
struct Fixture {
    cache: Cache<u32>,
    /// One for each watch that the cache has started.
    watches: Arc<Mutex<Vec<UnboundedSender<Item>>>>,
    /// What a listener has heard, as `name old new`.
    heard: Arc<Mutex<Vec<String>>>,
}

fn object(name: &str, version: u64, value: &str) -> ConfigMap {
    let metadata = json!({"name": name, "resourceVersion": version.to_string()});
    serde_json::from_value(json!({"metadata": metadata, "data": {"value": value}})).unwrap()
}

fn refusal(code: u16) -> Box<Status> {
    Status::failure("refused", "").with_code(code).boxed()
}

async fn pass(seconds: u64) {
    sleep(Duration::from_secs(seconds)).await;
}

/// Lets every other task run until it waits. Paused time moves on only then.
async fn settle() {
    sleep(Duration::from_millis(1)).await;
}

impl Fixture {
    async fn unlisted() -> Self {
        let (watches, heard) = (Arc::new(Mutex::new(Vec::new())), Arc::new(Mutex::new(Vec::new())));
        let (senders, record) = (watches.clone(), heard.clone());
        let start_watch = move || {
            let (sender, events) = unbounded();
            senders.lock().push(sender);
            events.boxed()
        };
        let reduce = |object: ConfigMap| object.data.unwrap()["value"].parse().map_err(|_| ApiError::Unreadable);
        let cache = Cache::from_events("numbers".into(), start_watch, reduce);
        cache.on_change(move |change| {
            record.lock().push(format!("{} {:?} {:?}", change.key, change.old, change.new));
        });
        settle().await;
        Self { cache, watches, heard }
    }

    /// It holds `a` = 1, at version 10.
    async fn listed() -> Self {
        let fixture = Self::unlisted().await;
        fixture.list([object("a", 10, "1")]).await;
        fixture.heard.lock().clear();
        fixture
    }

    async fn send(&self, item: Item) {
        self.watches.lock().last().unwrap().unbounded_send(item).unwrap();
        settle().await;
    }

    async fn list<const N: usize>(&self, objects: [ConfigMap; N]) {
        for event in [Event::Init].into_iter().chain(objects.map(Event::InitApply)).chain([Event::InitDone]) {
            self.send(Ok(event)).await;
        }
    }

    fn value(&self, name: &str) -> Option<u32> {
        self.cache.get(&Key::new("", name)).map(|value| *value)
    }

    fn watches_started(&self) -> usize {
        self.watches.lock().len()
    }
}

#[tokio::test(start_paused = true)]
async fn a_list_shows_only_when_it_is_complete_and_listeners_hear_only_the_differences() {
    let fixture = Fixture::unlisted().await;
    fixture.list([object("gone", 1, "1"), object("kept", 2, "1"), object("other", 3, "1")]).await;
    fixture.heard.lock().clear();

    fixture.send(Ok(Event::Init)).await;
    for object in [object("kept", 4, "1"), object("new", 5, "1"), object("other", 6, "2")] {
        fixture.send(Ok(Event::InitApply(object))).await;
    }
    assert_eq!([fixture.value("gone"), fixture.value("new")], [Some(1), None]);
    fixture.send(Ok(Event::InitDone)).await;
    assert_eq!(*fixture.heard.lock(), ["gone Some(1) None", "new None Some(1)", "other Some(1) Some(2)"]);
}

#[tokio::test(start_paused = true)]
async fn an_object_that_cannot_be_read_keeps_its_last_value_until_it_is_deleted() {
    let fixture = Fixture::listed().await;
    fixture.send(Ok(Event::Apply(object("a", 11, "no number")))).await;
    assert_eq!(fixture.value("a"), Some(1));
    fixture.send(Ok(Event::Delete(object("a", 12, "no number")))).await;
    assert_eq!(*fixture.heard.lock(), ["a Some(1) None"]);
}

#[tokio::test(start_paused = true)]
async fn a_writer_waits_until_the_watch_reaches_its_version() {
    let fixture = Fixture::listed().await;
    let mut writer = fixture.cache.catch_up_to("12").boxed();
    fixture.send(Ok(Event::Apply(object("b", 11, "1")))).await;
    assert!((&mut writer).now_or_never().is_none());
    fixture.send(Ok(Event::Apply(object("a", 12, "2")))).await;
    assert!(matches!(writer.now_or_never(), Some(Ok(()))));
}

/// A list has no trace of an object that was written and then deleted, so its versions cannot tell.
#[tokio::test(start_paused = true)]
async fn a_list_satisfies_a_writer_only_if_it_was_asked_for_after_the_write() {
    let fixture = Fixture::listed().await;
    fixture.send(Ok(Event::Init)).await;
    let mut writer = fixture.cache.catch_up_to("12").boxed();
    assert!((&mut writer).now_or_never().is_none());
    settle().await;
    fixture.send(Ok(Event::InitDone)).await;
    assert!((&mut writer).now_or_never().is_none());
    fixture.list([]).await;
    assert!(matches!(writer.now_or_never(), Some(Ok(()))));
}

#[tokio::test(start_paused = true)]
async fn a_watch_that_owes_a_write_is_replaced_after_five_silent_seconds() {
    let fixture = Fixture::listed().await;
    pass(600).await;
    assert_eq!(fixture.watches_started(), 1, "silence alone is no fault");
    let server = async {
        pass(4).await;
        assert_eq!(fixture.watches_started(), 1);
        pass(2).await;
        assert_eq!(fixture.watches_started(), 2);
        fixture.list([object("a", 12, "2")]).await;
    };
    tokio::join!(fixture.cache.catch_up_to("12"), server).0.unwrap();
}

#[tokio::test(start_paused = true)]
async fn a_watch_that_is_busy_but_behind_is_kept_and_the_writer_gives_up_after_twenty_seconds() {
    let (fixture, start) = (Fixture::listed().await, Instant::now());
    let writer = fixture.cache.catch_up_to("99").map(|outcome| (outcome, start.elapsed().as_secs()));
    let server = async {
        for version in 11..21 {
            pass(3).await;
            fixture.send(Ok(Event::Apply(object("a", version, "1")))).await;
        }
    };
    assert!(matches!(tokio::join!(writer, server).0, (Err(ApiError::Lagging(_)), 20)));
    assert_eq!(fixture.watches_started(), 1);
}

#[tokio::test(start_paused = true)]
async fn a_list_that_hangs_fails_its_reader_and_is_started_again() {
    let fixture = Fixture::unlisted().await;
    assert_eq!(fixture.cache.listed().await, Err("the list is taking too long".into()));
    assert_eq!(fixture.watches_started(), 1);
    pass(16).await;
    assert_eq!(fixture.watches_started(), 2);
}

#[tokio::test(start_paused = true)]
async fn the_third_refusal_of_a_watch_breaks_the_cache_until_the_next_list() {
    let fixture = Fixture::listed().await;
    for is_broken in [false, false, true] {
        fixture.send(Err(watcher::Error::WatchError(refusal(403)))).await;
        pass(2).await;
        assert_eq!(fixture.cache.is_broken(), is_broken);
    }
    assert_eq!(fixture.cache.listed().await, Err("refused".into()));
    assert_eq!(*fixture.heard.lock(), ["a Some(1) Some(1)"]);
    fixture.list([]).await;
    assert_eq!(fixture.cache.listed().await, Ok(()));
}

#[tokio::test(start_paused = true)]
async fn refusals_that_are_over_a_minute_apart_do_not_add_up() {
    let fixture = Fixture::listed().await;
    for _ in 0..4 {
        fixture.send(Err(watcher::Error::WatchError(refusal(503)))).await;
        pass(61).await;
        assert!(!fixture.cache.is_broken());
    }
}

#[tokio::test(start_paused = true)]
async fn dropping_the_cache_ends_its_watch() {
    let Fixture { cache, watches, .. } = Fixture::listed().await;
    drop(cache);
    settle().await;
    assert!(watches.lock()[0].is_closed());
}

#[tokio::test(start_paused = true)]
async fn groupings_and_tallies_follow_events_and_new_lists() {
    let fixture = Fixture::listed().await;
    let by_parity = Grouping::new(&fixture.cache, |_, value| [value % 2]);
    let tally = Tally::new(&fixture.cache, |_, value| [value % 2]);
    let groups = || {
        assert_eq!([0, 1].map(|parity| tally.count(&parity)), [0, 1].map(|parity| by_parity.count(&parity)));
        [0, 1].map(|parity| by_parity.get(&parity).iter().map(|value| **value).collect::<Vec<_>>())
    };
    assert_eq!(groups(), [vec![], vec![1]]);
    fixture.send(Ok(Event::Apply(object("b", 11, "3")))).await;
    fixture.send(Ok(Event::Apply(object("a", 12, "5")))).await;
    assert_eq!(groups(), [vec![], vec![5, 3]]);
    fixture.send(Ok(Event::Apply(object("a", 13, "2")))).await;
    fixture.send(Ok(Event::Delete(object("b", 14, "3")))).await;
    assert_eq!(groups(), [vec![2], vec![]]);
    fixture.list([object("c", 15, "7")]).await;
    assert_eq!(groups(), [vec![], vec![7]]);
}
