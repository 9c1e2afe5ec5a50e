// Detects with ONNX Runtime. The model resizes and suppresses by itself; OpenCV only reads the picture.
//
//   darknet_cli export my.cfg my.weights -out my.onnx -preprocess -nms
//   c++ -std=c++17 onnxruntime.cpp $(pkg-config --cflags --libs opencv5 libonnxruntime) -o detect
//   ./detect my.onnx photo.jpg
//
// It prints each object's class, score, left, top, width and height.

#include <onnxruntime_cxx_api.h>

#include <cstdio>
#include <filesystem>
#include <opencv2/imgcodecs.hpp>

int main(int argc, char **argv) {
    if (argc != 3) {
        std::fprintf(stderr, "usage: %s MODEL.onnx PICTURE\n", argv[0]);
        return 2;
    }
    cv::Mat picture = cv::imread(argv[2]);
    if (picture.empty()) {
        std::fprintf(stderr, "cannot read %s\n", argv[2]);
        return 1;
    }

    Ort::Env environment;
    environment.DisableTelemetryEvents();
    Ort::Session session(environment, std::filesystem::path(argv[1]).c_str(), Ort::SessionOptions());

    const int64_t shape[] = {1, picture.rows, picture.cols, 3};
    const auto memory = Ort::MemoryInfo::CreateCpu(OrtArenaAllocator, OrtMemTypeDefault);
    const auto input = Ort::Value::CreateTensor<uint8_t>(memory, picture.data, picture.total() * 3, shape, 4);
    const char *inputs[] = {"input"}, *names[] = {"count", "boxes", "scores", "classes"};
    const auto outputs = session.Run(Ort::RunOptions(), inputs, &input, 1, names, 4);

    for (int index = 0; index < *outputs[0].GetTensorData<int32_t>(); index++) {
        const float *box = outputs[1].GetTensorData<float>() + 4 * index;  // left, top, right and bottom, in pixels
        const float score = outputs[2].GetTensorData<float>()[index];
        const int label = outputs[3].GetTensorData<int32_t>()[index];
        std::printf("%d %.4f %.1f %.1f %.1f %.1f\n", label, score, box[0], box[1], box[2] - box[0], box[3] - box[1]);
    }
}
