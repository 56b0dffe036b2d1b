// Layouts that C99 and Rust cannot declare as C++ does, and kernels that fix their launch's shape.
#pragma pack(push, 1)
struct Packed {
    char tag;
    double weight;
    short counts[3];
};
#pragma pack(pop)
struct alignas(64) Aligned {
    char tag;
    alignas(16) int value;
    Packed packed;
};
enum Wide : unsigned long long { narrow = 1, widest = ~0ull };
enum Level { quiet, loud = 3 };
struct Flags {
    bool on : 1;
    Level level : 2;
    long long across : 59;
    unsigned char after : 7;
    union {
        unsigned low : 5;
        short both;
    };
};
struct Node {
    const Node* next;
    const float* const* rows;
    float (*tiles)[4];
};
__global__ void layouts(Aligned aligned, Wide wide, Flags flags, Node node, Node* list, char letter) {}

__global__ void __block_size__((64, 1, 1), (2, 1, 1)) grid_of_clusters() {}
