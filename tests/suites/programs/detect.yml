# A tiny YOLOv3. Two steps make an epoch.
architecture: YOLOv3
metric: COCO
num_classes: 2
epoch: 2
snapshot_epoch: 1
log_iter: 1
draw_threshold: 0.01
save_dir: output
use_gpu: false
worker_num: 0

YOLOv3: {backbone: MobileNet, neck: PPYOLOTinyFPN, yolo_head: YOLOv3Head, post_process: BBoxPostProcess}
MobileNet: {scale: 0.25, feature_maps: [6], with_extra_blocks: false, extra_block_filters: []}
PPYOLOTinyFPN: {detection_block_channels: [16]}
YOLOv3Head: {anchors: [[24, 24]], anchor_masks: [[0]], loss: YOLOv3Loss}
YOLOv3Loss: {downsample: [16]}
BBoxPostProcess:
  decode: {name: YOLOBox, conf_thresh: 0.0, downsample_ratio: 16}
  nms: {name: MultiClassNMS, keep_top_k: 10, score_threshold: 0.0, nms_threshold: 0.5}

LearningRate:
  base_lr: 0.0001
  schedulers:
    - !PiecewiseDecay {gamma: 0.5, milestones: [1], use_warmup: false}
OptimizerBuilder:
  optimizer: {type: Momentum, momentum: 0.9}

TrainDataset: {name: COCODataSet, dataset_dir: data, image_dir: images, anno_path: boxes.json, data_fields: [image, gt_bbox, gt_class, is_crowd]}
EvalDataset: {name: COCODataSet, dataset_dir: data, image_dir: images, anno_path: boxes.json}
TestDataset: {name: ImageFolder, dataset_dir: data, anno_path: boxes.json}

TrainReader:
  batch_size: 2
  sample_transforms: [Decode: {}]
  batch_transforms:
    - NormalizeBox: {}
    - PadBox: {num_max_boxes: 2}
    - BboxXYXY2XYWH: {}
    - NormalizeImage: &normalize {is_scale: true, mean: [0.5, 0.5, 0.5], std: [0.5, 0.5, 0.5]}
    - Permute: {}
    - Gt2YoloTarget: {anchors: [[24, 24]], anchor_masks: [[0]], downsample_ratios: [16]}
EvalReader: &evaluation
  batch_size: 2
  sample_transforms:
    - Decode: {}
    - Resize: {target_size: [32, 32], keep_ratio: false}
    - NormalizeImage: *normalize
    - Permute: {}
TestReader: *evaluation
