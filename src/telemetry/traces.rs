//! W3C trace context, and a span for each turn over OTLP when the `OTEL_*` variables ask for it.

use std::collections::HashMap;

use opentelemetry::propagation::TextMapPropagator;
use opentelemetry::trace::{SpanKind, Status, TraceContextExt, Tracer, TracerProvider};
use opentelemetry::{Context, KeyValue};
use opentelemetry_otlp::{Protocol, SpanExporter, WithExportConfig};
use opentelemetry_sdk::Resource;
use opentelemetry_sdk::propagation::TraceContextPropagator;
use opentelemetry_sdk::trace::{SdkTracer, SdkTracerProvider};

use super::TurnReport;
use crate::turn::TraceContext;

const SERVICE_NAME: &str = "vystak-gateway";

#[derive(Clone, Default)]
pub struct Traces(Option<(SdkTracerProvider, SdkTracer)>);

pub struct Span(Context);

fn non_empty_var(name: &str) -> Option<String> {
    std::env::var(name).ok().filter(|value| !value.is_empty())
}

fn otlp_setting(name: &str) -> Option<String> {
    non_empty_var(&format!("OTEL_EXPORTER_OTLP_TRACES_{name}"))
        .or_else(|| non_empty_var(&format!("OTEL_EXPORTER_OTLP_{name}")))
}

impl Traces {
    /// The exporter has its own blocking client, so call this outside the async runtime.
    pub fn from_env() -> anyhow::Result<Self> {
        let enabled = match non_empty_var("OTEL_TRACES_EXPORTER") {
            Some(exporters) => exporters.contains("otlp"),
            None => otlp_setting("ENDPOINT").is_some(),
        };
        let disabled = non_empty_var("OTEL_SDK_DISABLED").unwrap_or_default();
        if !enabled || disabled.eq_ignore_ascii_case("true") {
            return Ok(Self(None));
        }
        let protocol = match otlp_setting("PROTOCOL").as_deref() {
            None | Some("http/protobuf") => Protocol::HttpBinary,
            Some("http/json") => Protocol::HttpJson,
            Some(other) => {
                tracing::warn!(
                    "no traces are exported: use the protocol http/protobuf, not {other}"
                );
                return Ok(Self(None));
            }
        };
        let exporter = SpanExporter::builder().with_http().with_protocol(protocol).build()?;
        let has_service_name = non_empty_var("OTEL_SERVICE_NAME").is_some()
            || non_empty_var("OTEL_RESOURCE_ATTRIBUTES")
                .is_some_and(|attributes| attributes.contains("service.name="));
        let mut resource = Resource::builder();
        if !has_service_name {
            resource = resource.with_service_name(SERVICE_NAME);
        }
        let provider = SdkTracerProvider::builder().with_batch_exporter(exporter);
        let provider = provider.with_resource(resource.build()).build();
        let tracer = provider.tracer(SERVICE_NAME);
        Ok(Self(Some((provider, tracer))))
    }

    /// Starts a turn's span if tracing is on. Also returns the trace context to send to the agent:
    /// the new span's, or else the incoming one.
    pub fn start_span(&self, agent: &str, incoming: TraceContext) -> (Option<Span>, TraceContext) {
        if self.0.is_none() && incoming.is_empty() {
            return (None, incoming);
        }
        let propagator = TraceContextPropagator::new();
        let mut context = propagator.extract(&HashMap::<_, _>::from_iter(incoming));
        if let Some((_, tracer)) = &self.0 {
            let span =
                tracer.span_builder(format!("invoke_agent {agent}")).with_kind(SpanKind::Client);
            let span = span.with_attributes([
                KeyValue::new("gen_ai.operation.name", "invoke_agent"),
                KeyValue::new("gen_ai.provider.name", "a2a"),
                KeyValue::new("gen_ai.agent.name", agent.to_owned()),
            ]);
            context = context.with_span(span.start_with_context(tracer, &context));
        }
        let mut headers = HashMap::new();
        propagator.inject_context(&context, &mut headers);
        let headers = headers.into_iter().filter(|(_, value)| !value.is_empty());
        (self.0.is_some().then_some(Span(context)), headers.collect())
    }

    pub fn shut_down(&self) {
        if let Some((provider, _)) = &self.0
            && let Err(error) = provider.shutdown()
        {
            tracing::warn!("the last traces were not exported: {error}");
        }
    }
}

impl Span {
    pub fn end(self, report: &TurnReport<'_>) {
        let span = self.0.span();
        if let Some(session) = report.session {
            span.set_attribute(KeyValue::new("gen_ai.conversation.id", session.id.clone()));
        }
        match report.result {
            Ok(usage) => span.set_attributes([
                KeyValue::new("gen_ai.usage.input_tokens", usage.input_tokens as i64),
                KeyValue::new("gen_ai.usage.output_tokens", usage.output_tokens as i64),
            ]),
            Err(_) => {
                span.set_attribute(KeyValue::new("error.type", report.outcome));
                span.set_status(Status::error(report.outcome));
            }
        }
        span.end();
    }
}
