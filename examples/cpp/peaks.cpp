// Finds the peaks of several signals side by side. Each is a text file of numbers, and only a run
// can tell how many peaks it has.
//
//   peaks peaks.nnhal first.txt second.txt ...
#include <fstream>
#include <iostream>
#include <iterator>
#include <memory>
#include <stdexcept>
#include <string>
#include <vector>

#include <nnhal/nnhal.h>

namespace {

void check(nnhal_status status) {
    if (status != NNHAL_OK)
        throw std::runtime_error(nnhal_last_message());
}

struct Release {
    void operator()(nnhal_model *model) const { nnhal_model_release(model); }
    void operator()(nnhal_instance *instance) const { nnhal_instance_release(instance); }
    void operator()(nnhal_call *call) const { nnhal_call_release(call); }
};

template <typename T> using Handle = std::unique_ptr<T, Release>;

template <typename T, typename From> Handle<T> make(nnhal_status (*create)(From, T **), From from) {
    T *created;
    check(create(from, &created));
    return Handle<T>(created);
}

std::vector<float> read_signal(const std::string &path) {
    std::ifstream file(path);
    std::vector<float> signal(std::istream_iterator<float>(file), {});
    if (!file.eof())
        throw std::runtime_error("cannot read numbers from " + path);
    return signal;
}

// The run has a copy of its input, so the signal need not outlive this function.
Handle<nnhal_call> start(nnhal_instance *instance, const std::vector<float> &signal) {
    auto call = make(nnhal_call_create, instance);
    const int64_t shape[] = {static_cast<int64_t>(signal.size())};
    check(nnhal_call_set_input(call.get(), 0, NNHAL_FLOAT32, shape, 1, signal.data(),
                               signal.size() * sizeof(float)));
    check(nnhal_call_set_deadline(call.get(), 60));
    check(nnhal_call_start(call.get(), nullptr, nullptr));
    return call;
}

void print_peaks(const char *model_path, const std::vector<std::string> &paths) {
    const auto model = make(nnhal_model_open, model_path);
    check(nnhal_model_set_preference(model.get(), NNHAL_PREFERENCE_THROUGHPUT));
    check(nnhal_model_build(model.get()));
    const auto instance = make(nnhal_instance_create, model.get());

    std::vector<Handle<nnhal_call>> calls;
    for (const auto &path : paths)
        calls.push_back(start(instance.get(), read_signal(path)));

    for (size_t i = 0; i < calls.size(); i++) {
        check(nnhal_call_wait(calls[i].get(), -1));
        NNHAL_INIT(nnhal_array, peaks);
        check(nnhal_call_get_output(calls[i].get(), 0, &peaks));
        if (peaks.dtype != NNHAL_INT64)
            throw std::runtime_error("the model gives no int64 positions");
        std::cout << paths[i] << ':';
        for (size_t k = 0; k < peaks.size / sizeof(int64_t); k++)
            std::cout << ' ' << static_cast<const int64_t *>(peaks.data)[k];
        std::cout << '\n';
    }
}

} // namespace

int main(int argc, char **argv) try {
    if (argc < 3)
        throw std::runtime_error("usage: peaks MODEL SIGNAL...");
    print_peaks(argv[1], {argv + 2, argv + argc});
} catch (const std::exception &error) {
    std::cerr << "peaks: " << error.what() << '\n';
    return 1;
}
