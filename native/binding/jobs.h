#pragma once

#include <napi.h>

#include <exception>
#include <functional>
#include <unordered_map>

namespace pagewise::binding {

// One JavaScript thread's work on the pool, and the promises that wait for it.
class Jobs {
 public:
  // To be called once, on any thread, with null or with what went wrong.
  using Done = std::function<void(std::exception_ptr)>;

  struct Work {
    std::function<void(Done)> start;  // may throw, and then has not started
    std::function<void()> stop;       // returns when no worker uses the output
    // On the JavaScript thread, just before the promise is settled. May change the outcome.
    std::function<void(std::exception_ptr& failure)> retire;
  };

  explicit Jobs(Napi::Env env);
  Jobs(const Jobs&) = delete;
  Jobs& operator=(const Jobs&) = delete;

  // The call's last two arguments are its outputs. They are kept alive until the promise is settled, and must
  // be out of reach of code that could detach them.
  Napi::Promise run(const Napi::CallbackInfo& call, Work work);

 private:
  struct Job {
    napi_deferred deferred = nullptr;
    std::vector<Napi::Reference<Napi::Value>> outputs;
    Work work;
    std::exception_ptr failure;
  };

  static void deliver(Napi::Env env, Napi::Function callback, Jobs* jobs, Job* job);
  void stopAll();

  std::unordered_map<const Job*, std::unique_ptr<Job>> pending_;
  Napi::TypedThreadSafeFunction<Jobs, Job, deliver> mailbox_;
};

}  // namespace pagewise::binding
