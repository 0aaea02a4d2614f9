#include "binding/jobs.h"

#include "binding/addon.h"

namespace pagewise::binding {

Jobs::Jobs(Napi::Env env) : mailbox_(decltype(mailbox_)::New(env, "pagewise", 0, 1, this)) {
  mailbox_.Unref(env);
  // Hooks run last to first, so this one runs while the mailbox and the outputs still exist.
  env.AddCleanupHook([this] { stopAll(); });
}

Napi::Promise Jobs::run(const Napi::CallbackInfo& call, Work work) {
  const Napi::Env env = call.Env();
  auto owned = std::make_unique<Job>();
  Job* job = owned.get();
  for (const Napi::Value& output : {call[call.Length() - 2], call[call.Length() - 1]}) {
    if (output.IsObject()) job->outputs.push_back(Napi::Persistent(output));
  }
  job->work = std::move(work);
  // Workers use the job once it has started, so nothing after that may throw and free it.
  pending_.emplace(job, std::move(owned));
  try {
    job->work.start([job, mailbox = mailbox_](std::exception_ptr failure) {
      job->failure = std::move(failure);
      mailbox.NonBlockingCall(job);
    });
  } catch (...) {
    pending_.erase(job);
    throw;
  }
  if (pending_.size() == 1) mailbox_.Ref(env);
  napi_value promise = nullptr;
  NAPI_THROW_IF_FAILED(env, napi_create_promise(env, &job->deferred, &promise), {});
  return {env, promise};
}

// NOLINTNEXTLINE(performance-unnecessary-value-param): node-addon-api sets the signature
void Jobs::deliver(Napi::Env env, Napi::Function /*callback*/, Jobs* jobs, Job* job) {
  if (env == nullptr) return;
  const auto entry = jobs->pending_.extract(job);
  if (entry.empty()) return;
  job->work.retire(job->failure);
  try {
    if (jobs->pending_.empty()) jobs->mailbox_.Unref(env);
    if (job->failure) {
      napi_reject_deferred(env, job->deferred, toError(env, job->failure).Value());
    } else {
      napi_resolve_deferred(env, job->deferred, env.Undefined());
    }
  } catch (const Napi::Error&) {  // NOLINT(bugprone-empty-catch): the thread is being terminated
  }
}

void Jobs::stopAll() {
  for (const auto& [key, job] : pending_) job->work.stop();
  pending_.clear();
}

}  // namespace pagewise::binding
