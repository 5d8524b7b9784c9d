#include "transport.h"

#include <vector>

#include "core/fail.h"

namespace plait::python {
namespace {

namespace nb = nanobind;

class PythonTransport final : public Transport {
 public:
  explicit PythonTransport(nb::handle object) : held_(new Held{nb::borrow(object)}) {}
  PythonTransport(const PythonTransport&) = delete;
  PythonTransport& operator=(const PythonTransport&) = delete;
  ~PythonTransport() override {
    if (!nb::is_alive()) return;  // with Python gone, its objects cannot be released
    const nb::gil_scoped_acquire gil;
    delete held_;
  }

  void start_send(int peer, int tag, const void* data, int64_t bytes, bool* done) override {
    start("start_send", peer, tag, const_cast<void*>(data), bytes, done);
  }

  void start_recv(int peer, int tag, void* data, int64_t bytes, bool* done) override {
    start("start_recv", peer, tag, data, bytes, done);
  }

  void poll() override {
    in_python([&] {
      std::erase_if(held_->transfers, [](const Pending& transfer) {
        if (!nb::bool_(transfer.future.attr("done")())) return false;
        transfer.future.attr("result")();
        return *transfer.done = true;
      });
    });
  }

  std::shared_ptr<Transport> split(std::span<const int> ranks) override {
    std::shared_ptr<Transport> result;
    in_python([&] {
      nb::list list;
      for (const int rank : ranks) list.append(rank);
      result = to_transport(held_->object.attr("split")(list));
    });
    return result;
  }

  void close(std::shared_ptr<void> buffers, bool failed) override {
    auto* kept = new std::shared_ptr<void>(std::move(buffers));
    in_python([&] {
      held_->transfers.clear();
      const auto release = [](void* held) noexcept {
        delete static_cast<std::shared_ptr<void>*>(held);
      };
      held_->object.attr("close")(nb::capsule(kept, release), failed);
    });
  }

 private:
  struct Pending {
    nb::object future;
    bool* done;
  };
  struct Held {
    nb::object object;
    std::vector<Pending> transfers;
  };

  template <typename Body>
  static void in_python(const Body& body) {
    if (!nb::is_alive()) fail("the transport is gone, since Python has ended");
    const nb::gil_scoped_acquire gil;
    try {
      body();
    } catch (const nb::python_error& error) {
      if (!error.matches(PyExc_Exception)) throw;
      fail("the transport failed: {}", nb::str(error.value()).c_str());
    }
  }

  void start(const char* method, int peer, int tag, void* data, int64_t bytes, bool* done) {
    in_python([&] {
      const nb::object view =
          nb::steal(PyMemoryView_FromMemory(static_cast<char*>(data), bytes, PyBUF_WRITE));
      held_->transfers.push_back({held_->object.attr(method)(peer, tag, view), done});
    });
  }

  Held* held_;
};

}  // namespace

std::shared_ptr<Transport> to_transport(nb::handle object) {
  return std::make_shared<PythonTransport>(object);
}

}  // namespace plait::python
