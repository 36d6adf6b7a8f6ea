//! Headless Chromium, driven through ChromeDriver. It can reach no host but loopback.

use std::path::Path;

use anyhow::{Context, Result, ensure};
use axum::http::Request;
use base64::{Engine, prelude::BASE64_STANDARD};
use bundle_model::object::Lookup;
use kube::{Client, Config};
use serde_json::{Value, json};
use tokio::runtime::Runtime;

use crate::{
    Sandbox,
    services::{program, serve},
    wait_for,
};

const FLAGS: [&str; 8] = [
    "--headless",
    "--disable-gpu",
    "--disable-quic",
    "--disable-background-networking",
    "--disable-component-update",
    "--hide-scrollbars",
    "--no-proxy-server",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
];

/// It ends with its sandbox.
pub struct Browser {
    client: Client,
    runtime: Runtime,
    /// The path of the WebDriver session.
    session: String,
}

impl Browser {
    pub const DESKTOP: (u32, u32) = (1280, 800);
    pub const PHONE: (u32, u32) = (390, 844);
    pub const TAB: &str = "\u{e004}";
    pub const ENTER: &str = "\u{e007}";
    pub const ESCAPE: &str = "\u{e00c}";

    pub fn start(sandbox: &Sandbox) -> Result<Self> {
        let port = sandbox.port()?;
        serve(sandbox, "chromedriver", port, sandbox.command(program("chromedriver")?).arg(format!("--port={port}")))?;
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        let client = runtime.block_on(async {
            anyhow::Ok(Client::try_from(Config::new(format!("http://127.0.0.1:{port}").parse()?))?)
        })?;
        // Chromium does not start as root with its own sandbox.
        let flags: Vec<&str> =
            FLAGS.into_iter().chain(rustix::process::geteuid().is_root().then_some("--no-sandbox")).collect();
        let wanted = json!({"goog:chromeOptions": {"binary": program("chromium")?, "args": flags}, "goog:loggingPrefs": {"browser": "SEVERE"}});
        let mut browser = Self { client, runtime, session: "/session".into() };
        browser.session = format!(
            "/session/{}",
            browser.call("", &json!({"capabilities": {"alwaysMatch": wanted}}))?.text("/sessionId")
        );
        browser.resize(Self::DESKTOP).map(|()| browser)
    }

    pub fn open(&self, url: &str) -> Result<&Self> {
        self.call("/url", &json!({"url": url})).map(|_| self)
    }

    /// The value of an expression in the page, once that has settled if it is a promise.
    pub fn evaluate(&self, expression: &str) -> Result<Value> {
        self.call("/execute/sync", &json!({"script": format!("return {expression}"), "args": []}))
    }

    pub fn await_true(&self, expression: &str) -> Result<&Self> {
        wait_for(expression, || {
            ensure!(self.evaluate(expression)? == true, "the page has:\n{}", self.text("body")?);
            Ok(self)
        })
    }

    /// What a reader sees of the elements that match a CSS selector, with single spaces.
    pub fn text(&self, selector: &str) -> Result<String> {
        let shown = format!("[...document.querySelectorAll({})].filter(it => it.checkVisibility())", json!(selector));
        let text = self.evaluate(&format!("{shown}.map(it => it.innerText ?? it.textContent).join(' ')"))?;
        Ok(text.text("").split_whitespace().collect::<Vec<_>>().join(" "))
    }

    /// Waits until those elements show each of these texts, in this order.
    pub fn await_text(&self, selector: &str, texts: &[&str]) -> Result<&Self> {
        wait_for(&format!("{selector} to show {texts:?}"), || {
            let shown = self.text(selector)?;
            let found = texts.iter().try_fold(shown.as_str(), |rest, text| Some(rest.split_once(text)?.1));
            ensure!(found.is_some(), "it shows {shown:?}, and the page {:?}", self.text("body")?);
            Ok(self)
        })
    }

    /// Clicks the first link or button that starts with this label, within the elements that match a selector.
    pub fn click(&self, within: &str, label: &str) -> Result<&Self> {
        let all = format!(
            "[...document.querySelectorAll({})]",
            json!(format!(":is({within}) :is(a, button, summary, label)"))
        );
        let find =
            format!("{all}.find(it => it.checkVisibility() && it.innerText.trim().startsWith({}))", json!(label));
        wait_for(&format!("{label:?} in {within}"), || {
            self.call(&format!("{}/click", self.element(&find)?), &json!({}))
        })
        .map(|_| self)
    }

    /// Types into the element that matches a selector.
    pub fn fill(&self, selector: &str, text: &str) -> Result<&Self> {
        let element = wait_for(selector, || self.element(&format!("document.querySelector({})", json!(selector))))?;
        self.call(&format!("{element}/value"), &json!({"text": text})).map(|_| self)
    }

    /// Presses keys, wherever the focus is.
    pub fn press(&self, keys: &str) -> Result<&Self> {
        let strokes: Value =
            keys.chars().flat_map(|key| ["keyDown", "keyUp"].map(|it| json!({"type": it, "value": key}))).collect();
        self.call("/actions", &json!({"actions": [{"type": "key", "id": "keyboard", "actions": strokes}]}))
            .map(|_| self)
    }

    pub fn resize(&self, (width, height): (u32, u32)) -> Result<()> {
        let metrics = json!({"width": width, "height": height, "deviceScaleFactor": 1, "mobile": false});
        self.devtools("Emulation.setDeviceMetricsOverride", &metrics).map(drop)
    }

    /// `light` or `dark`.
    pub fn prefer(&self, scheme: &str) -> Result<()> {
        self.devtools(
            "Emulation.setEmulatedMedia",
            &json!({"features": [{"name": "prefers-color-scheme", "value": scheme}]}),
        )
        .map(drop)
    }

    pub fn forget_cookies(&self) -> Result<()> {
        self.devtools("Network.clearBrowserCookies", &json!({})).map(drop)
    }

    /// Of the whole page, as a PNG.
    pub fn save_screenshot(&self, file: &Path) -> Result<()> {
        let clip = self.evaluate("({x: 0, y: 0, scale: 1, width: innerWidth, height: document.querySelector('dialog[open]') ? innerHeight : document.body.scrollHeight})")?;
        let image = self.devtools("Page.captureScreenshot", &json!({"clip": clip, "captureBeyondViewport": true}))?;
        Ok(std::fs::write(file, BASE64_STANDARD.decode(image.text("/data"))?)?)
    }

    /// The errors of scripts, and the breaches of the content security policy, since this was last asked.
    pub fn errors(&self) -> Result<Vec<String>> {
        let log = self.call("/se/log", &json!({"type": "browser"}))?;
        Ok(log
            .items("")
            .iter()
            .filter(|entry| entry["source"] != "network")
            .map(|entry| entry.text("/message").into())
            .collect())
    }

    /// The path of the element that an expression gives.
    fn element(&self, expression: &str) -> Result<String> {
        let found = self.evaluate(expression)?;
        let id = found.as_object().and_then(|it| it.values().next()?.as_str());
        Ok(format!("/element/{}", id.with_context(|| format!("the page has {:?}", self.text("body")))?))
    }

    fn devtools(&self, command: &str, parameters: &Value) -> Result<Value> {
        self.call("/goog/cdp/execute", &json!({"cmd": command, "params": parameters}))
    }

    fn call(&self, path: &str, body: &Value) -> Result<Value> {
        let request = Request::post(format!("{}{path}", self.session)).body(body.to_string().into_bytes().into())?;
        let (head, body) = self.runtime.block_on(self.client.send(request))?.into_parts();
        let mut reply: Value = serde_json::from_slice(&self.runtime.block_on(body.collect_bytes())?)?;
        ensure!(head.status.is_success(), "{}", reply.text("/value/message"));
        Ok(reply["value"].take())
    }
}
