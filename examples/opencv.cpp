// Detects with OpenCV's dnn module. Only the line that loads the network differs between OpenCV 4 and 5.
//
//   darknet_cli export my.cfg my.weights -out my.onnx -format opencv
//   c++ -std=c++17 opencv.cpp $(pkg-config --cflags --libs opencv5) -o detect
//   ./detect my 416 photo.jpg
//
// It prints each object's class, score, left, top, width and height.

#include <cstdio>
#include <opencv2/dnn.hpp>
#include <opencv2/imgcodecs.hpp>

int main(int argc, char **argv) {
    if (argc != 4) {
        std::fprintf(stderr, "usage: %s MODEL_WITHOUT_SUFFIX SIDE PICTURE\n", argv[0]);
        return 2;
    }
    const std::string model = argv[1];
    const int side = std::stoi(argv[2]);
    const float threshold = 0.25f, overlap = 0.45f;
    const cv::Mat picture = cv::imread(argv[3]);
    if (picture.empty()) {
        std::fprintf(stderr, "cannot read %s\n", argv[3]);
        return 1;
    }

#if CV_VERSION_MAJOR < 5
    cv::dnn::Net net = cv::dnn::readNetFromDarknet(model + ".cfg", model + ".weights");
#else
    cv::dnn::Net net = cv::dnn::readNetFromONNX(model + ".onnx");
#endif

    std::vector<cv::Mat> outputs;
    net.setInput(cv::dnn::blobFromImage(picture, 1 / 255.0, cv::Size(side, side), cv::Scalar(), true));
    net.forward(outputs, net.getUnconnectedOutLayersNames());

    std::vector<cv::Rect2d> boxes;
    std::vector<float> scores;
    std::vector<int> classes, kept;
    for (const cv::Mat &output : outputs) {
        for (int row = 0; row < output.rows; row++) {
            const float *values = output.ptr<float>(row);  // centre and size as fractions, objectness, scores
            const float *best = std::max_element(values + 5, values + output.cols);
            if (*best > threshold) {
                const double width = values[2] * picture.cols, height = values[3] * picture.rows;
                boxes.emplace_back(values[0] * picture.cols - width / 2, values[1] * picture.rows - height / 2, width, height);
                scores.push_back(*best);
                classes.push_back(int(best - values) - 5);
            }
        }
    }
    cv::dnn::NMSBoxesBatched(boxes, scores, classes, threshold, overlap, kept);
    for (int index : kept) {
        const cv::Rect2d &box = boxes[index];
        std::printf("%d %.4f %.1f %.1f %.1f %.1f\n", classes[index], scores[index], box.x, box.y, box.width, box.height);
    }
}
