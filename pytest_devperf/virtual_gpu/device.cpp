// One CUDA device for torch's C++ core, with no CUDA behind it. Its operators are in Python.
#include <ATen/CPUGeneratorImpl.h>
#include <ATen/EmptyTensor.h>
#include <ATen/core/dispatch/Dispatcher.h>
#include <ATen/detail/CUDAHooksInterface.h>
#include <ATen/native/transformers/attention.h>
#include <ATen/ops/_fused_sdp_choice_ops.h>
#include <sys/mman.h>
#include <torch/library.h>
#ifdef WITH_DISTRIBUTED
#include <torch/csrc/distributed/c10d/reducer_timer.hpp>
#endif

#include <deque>
#include <map>
#include <mutex>

using namespace c10;

namespace {

const Device kGpu(DeviceType::CUDA, 0);
constexpr size_t kBlock = 512;         // torch's CUDA allocator rounds each size up to this
constexpr size_t kMapped = 64 * 1024;  // a smaller block isn't worth a system call

struct Block {
  size_t size;
  bool is_pinned;
};

// It is never destroyed, since tensors may be freed until the process ends.
struct Books {
  std::mutex lock;
  std::map<const char*, Block> blocks;
  int64_t allocated = 0;
  int64_t peak = 0;
  bool is_logging = false;
  std::deque<std::pair<int64_t, int64_t>> log;  // an address, and a size that is negative if freed

  void note(void* address, int64_t change) {
    allocated += change;
    peak = std::max(peak, allocated);
    if (is_logging) log.emplace_back(reinterpret_cast<int64_t>(address), change);
  }
}& books = *new Books();

// Address space costs nothing until it is written to, and large tensors never are.
void* zeros(size_t size) {
  void* address = nullptr;
  if (size < kMapped) {
    address = std::aligned_alloc(kBlock, size);
    return address ? std::memset(address, 0, size) : nullptr;
  }
  address = mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANON | MAP_NORESERVE, -1, 0);
  return address == MAP_FAILED ? nullptr : address;
}

void release(void* address) {
  std::lock_guard guard(books.lock);
  const Block block = books.blocks.extract(static_cast<char*>(address)).mapped();
  if (!block.is_pinned) books.note(address, -static_cast<int64_t>(block.size));
  if (block.size < kMapped) {
    std::free(address);
  } else {
    munmap(address, block.size);
  }
}

struct Memory final : Allocator {
  const Device device;
  explicit Memory(Device device) : device(device) {}

  DataPtr allocate(size_t wanted) override {
    if (wanted == 0) return {nullptr, device};
    const size_t size = (wanted + kBlock - 1) / kBlock * kBlock;
    void* address = zeros(size);
    TORCH_CHECK(address, "the host refused ", size, " bytes of address space for the virtual GPU. ",
                "Lift `ulimit -v`, and set vm.overcommit_memory to 0 or 1");
    std::lock_guard guard(books.lock);
    books.blocks[static_cast<char*>(address)] = {size, device.is_cpu()};
    if (device.is_cuda()) books.note(address, size);
    return {address, address, release, device};
  }
  DeleterFnPtr raw_deleter() const override { return release; }
  void copy_data(void* to, const void* from, size_t size) const override { std::memcpy(to, from, size); }
};
Memory* const device_memory = new Memory(kGpu);
Memory* const pinned_memory = new Memory(Device(DeviceType::CPU));

// Streams have names and nothing else, since all work is done when it is launched.
struct Streams final : impl::DeviceGuardImplInterface {
  static inline thread_local StreamId current = 0;
  static inline std::atomic<StreamId> count{0};

  DeviceType type() const override { return DeviceType::CUDA; }
  DeviceIndex deviceCount() const noexcept override { return 1; }
  void setDevice(Device) const override {}
  void uncheckedSetDevice(Device) const noexcept override {}
  Device exchangeDevice(Device) const override { return kGpu; }
  Device getDevice() const override { return kGpu; }
  Stream getStream(Device) const noexcept override { return Stream(Stream::UNSAFE, kGpu, current); }
  Stream getDefaultStream(Device) const override { return Stream(Stream::DEFAULT, kGpu); }
  Stream getNewStream(Device, int) const override { return Stream(Stream::UNSAFE, kGpu, ++count); }
  Stream getStreamFromGlobalPool(Device, bool) const override { return getNewStream(kGpu, 0); }
  Stream exchangeStream(Stream next) const noexcept override {
    return Stream(Stream::UNSAFE, kGpu, std::exchange(current, next.id()));
  }
  void record(void**, const Stream&, const DeviceIndex, const EventFlag) const override {}
  void block(void*, const Stream&) const override {}
  bool queryEvent(void*) const override { return true; }
  bool queryStream(const Stream&) const override { return true; }
  void synchronizeStream(const Stream&) const override {}
  void synchronizeEvent(void*) const override {}
  void synchronizeDevice(const DeviceIndex) const override {}
  double elapsedTime(void*, void*, const DeviceIndex) const override { return 1; }
};

struct GpuGenerator final : at::CPUGeneratorImpl {
  GpuGenerator() { move(this); }
  static void move(GeneratorImpl* generator) { generator->*(&GpuGenerator::device_) = kGpu; }
};

// Some of these are virtual only in some releases, and so have no `override`.
struct Hooks final : at::CUDAHooksInterface {
  void init() const override {}
  bool isBuilt() const { return true; }
  bool isAvailable() const { return true; }
  bool hasCUDA() const override { return true; }
  bool hasPrimaryContext(DeviceIndex) const override { return true; }
  DeviceIndex deviceCount() const override { return 1; }
  DeviceIndex getCurrentDevice() const override { return 0; }
  DeviceIndex current_device() const { return 0; }
  Device getDeviceFromPtr(void*) const override { return kGpu; }
  Allocator* getPinnedMemoryAllocator() const override { return pinned_memory; }
  Allocator* getCUDADeviceAllocator() const { return device_memory; }
  at::Generator getNewGenerator(DeviceIndex) const override { return at::make_generator<GpuGenerator>(); }
  const at::Generator& getDefaultGenerator(DeviceIndex) const override {
    static const auto* generator = new at::Generator(getNewGenerator(0));
    return *generator;
  }
  bool isPinnedPtr(const void* data) const override {
    const auto* address = static_cast<const char*>(data);
    std::lock_guard guard(books.lock);
    auto after = books.blocks.upper_bound(address);
    if (after == books.blocks.begin()) return false;
    const auto& [start, block] = *--after;
    return block.is_pinned && address < start + block.size;
  }
};

at::Tensor empty(IntArrayRef size, std::optional<ScalarType> dtype, std::optional<Layout>,
                 std::optional<Device>, std::optional<bool>, std::optional<MemoryFormat> format) {
  const DispatchKeySet keys(DispatchKey::CUDA);
  return at::detail::empty_generic(size, device_memory, keys, dtype_or_default(dtype), format);
}

at::Tensor empty_strided(IntArrayRef size, IntArrayRef stride, std::optional<ScalarType> dtype,
                         std::optional<Layout>, std::optional<Device>, std::optional<bool>) {
  const DispatchKeySet keys(DispatchKey::CUDA);
  return at::detail::empty_strided_generic(size, stride, device_memory, keys, dtype_or_default(dtype));
}

void as_on_the_cpu(const OperatorHandle& op, torch::jit::Stack* stack) {
  op.callBoxedForDispatchKey(DispatchKey::CPU, *stack);
}

// torch asks for the kernel past the dispatcher, which would otherwise have taken it to Python.
int64_t choose_attention(const at::Tensor& query, const at::Tensor& key, const at::Tensor& value,
                         const std::optional<at::Tensor>& mask, double dropout, bool is_causal,
                         std::optional<double> scale, bool is_grouped) {
  const DispatchKeySet keys(DispatchKey::CUDA);
  return at::_ops::_fused_sdp_choice::redispatch(keys, query, key, value, mask, dropout, is_causal,
                                                 scale, is_grouped);
}

#ifdef WITH_DISTRIBUTED
// DDP would time its first steps with the driver's events.
struct NoTimer final : c10d::Timer {
  std::optional<int64_t> measureDifference(Event, Event) override { return std::nullopt; }
};
#endif

struct Silence final : WarningHandler {
  void process(const Warning&) override {}
};

}  // namespace

extern "C" {

void install() {
  impl::device_guard_impl_registry[static_cast<size_t>(DeviceType::CUDA)].store(new Streams());
  // torch keeps a reference to its hooks, so ours must take their very place.
  new (const_cast<at::CUDAHooksInterface*>(&at::detail::getCUDAHooks())) Hooks();
  SetAllocator(DeviceType::CUDA, device_memory, UINT8_MAX);
  at::native::_fused_sdp_choice_stub.set_cuda_dispatch_ptr(choose_attention);
#ifdef WITH_DISTRIBUTED
  const auto make_timer = [](Device) { return std::make_unique<NoTimer>(); };
  c10d::TimerRegistry()->Register(DeviceType::CUDA, make_timer, REGISTRY_PREFERRED);
#endif

  Silence silence;  // a CUDA build warns that its kernels are replaced
  WarningUtils::WarningHandlerGuard silenced(&silence);
  auto* library = new torch::Library(torch::Library::IMPL, "aten", DispatchKey::CUDA, "virtual GPU", 0);
  library->impl("empty.memory_format", empty);
  library->impl("empty_strided", empty_strided);
  // These only change which memory a tensor stands for.
  for (const char* name : {"as_strided", "view", "_reshape_alias", "unfold", "view_as_real",
                           "view_as_complex", "resize_", "is_set_to", "set_.source_Tensor",
                           "set_.source_Storage", "set_.source_Storage_storage_offset"}) {
    library->impl(name, torch::CppFunction::makeFromBoxedFunction<as_on_the_cpu>());
  }
}

void resize(StorageImpl* storage, size_t size) {
  const DataPtr old = storage->set_data_ptr(device_memory->allocate(size));
  storage->set_nbytes(size);
}

void move_generator(GeneratorImpl* generator) { GpuGenerator::move(generator); }

int64_t allocated() { return books.allocated; }
int64_t peak() { return books.peak; }
void reset_peak() { books.peak = books.allocated; }

void set_logging(bool is_on) {
  std::lock_guard guard(books.lock);
  books.is_logging = is_on;
  books.log.clear();
}

// Returns the size in the log's oldest entry, or 0 if there is none.
int64_t take_logged(int64_t* address) {
  std::lock_guard guard(books.lock);
  if (books.log.empty()) return 0;
  const auto [where, change] = books.log.front();
  books.log.pop_front();
  *address = where;
  return change;
}

}
